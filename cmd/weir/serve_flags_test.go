package main

import (
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

func TestAPIBeyondLoopbackNeedsATokenOrNoAuth(t *testing.T) {
	parse := func(args ...string) error {
		_, err := kong.Must(&serveCommand{}, flagDefaults()).Parse(append(args, "--limit=5/s"))
		return err
	}
	for _, open := range []string{":8081", "0.0.0.0:8081", "[::]:8081", "192.0.2.1:8081", "weir.test:8081", "localhost.test:8081"} {
		if err := parse("--api", open); err == nil || !strings.Contains(err.Error(), "--no-auth") {
			t.Errorf("--api %s: got %v, want an error that names --no-auth", open, err)
		}
		if parse("--api", open, "--api-token", " \n") == nil {
			t.Errorf("--api %s passed with a blank token", open)
		}
		for _, flag := range []string{"--no-auth", "--api-token=sesame"} {
			if err := parse("--api", open, flag); err != nil {
				t.Errorf("--api %s %s: %v", open, flag, err)
			}
		}
	}
	for _, local := range []string{"127.0.0.1:8081", "127.1.2.3:8081", "[::1]:8081", "LocalHost:8081"} {
		if err := parse("--api", local); err != nil {
			t.Errorf("--api %s: %v", local, err)
		}
	}
}

func TestAdminBeyondLoopbackNeedsItsOwnTokenOrNoAuth(t *testing.T) {
	for flag, want := range map[string]string{
		"--log-level=info": "--no-auth", "--api-token=sesame": "--no-auth", "--admin-token=\n": "blank",
		"--admin-token=sesame": "", "--no-auth": "",
	} {
		_, err := kong.Must(&serveCommand{}, flagDefaults()).Parse([]string{"--limit=5/s", "--admin=:9090", flag})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", flag, err, want)
		}
	}
}
