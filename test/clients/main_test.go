// Package clients tests the Node and Python clients in real apps, against the weir binary.
//
// An app is a program that puts one middleware in front of the routes below. It reads these variables:
//
//	WEIR_URL               the decision API
//	WEIR_TOKEN             its token
//	WEIR_TIMEOUT_MS        the client's timeout
//	WEIR_WHEN_UNAVAILABLE  allow or refuse
//
// It listens on a free port of 127.0.0.1, and prints the line "port N" to standard output. It serves at least
// 8 requests at once, takes bodies of 8 MiB, leaves X-Forwarded-For alone, and is one process. Its routes are:
//
//	POST /login  parses a JSON or form body, and answers with the text "<account> <password>"
//	GET /stream  sends "tick\n" at once and then every 20 ms, until the client leaves
//	GET /<name>  answers {"rows":7} as application/json, with the header X-Rows: 5,
//	             and with the status in the request's X-Status, or else 200
package clients

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/weir/weir/internal/testing/proctest"
	"github.com/weir/weir/internal/testing/weirtest"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

// An app follows the protocol in the package's comment.
type app struct {
	name    string
	command []string // run in this directory
	env     []string // further variables, each as NAME=value
}

// apps are put through every shared test. Each language's file adds its own in init.
var apps []app

const apiToken = "token-of-the-clients-tests"

// options are those of an app's client. All but url may be left out.
type options struct {
	url, token      string
	timeout         time.Duration
	whenUnavailable string
}

// A runningApp lasts until its test ends.
type runningApp struct {
	*proctest.Process
	url string
	pid int
}

var portLine = regexp.MustCompile(`(?m)^port (\d+)\n`)

func (a app) start(t *testing.T, o options) *runningApp {
	t.Helper()
	cmd := exec.Command(a.command[0], a.command[1:]...)
	cmd.Env = append(append(os.Environ(), a.env...),
		"WEIR_URL="+o.url,
		"WEIR_TOKEN="+cmp.Or(o.token, apiToken),
		fmt.Sprint("WEIR_TIMEOUT_MS=", cmp.Or(o.timeout, proctest.Patience).Milliseconds()),
		"WEIR_WHEN_UNAVAILABLE="+cmp.Or(o.whenUnavailable, "allow"),
	)
	cmd.WaitDelay = time.Second // a child of the app may keep its output open
	p := proctest.Start(t, cmd)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s's log:\n%s", a.name, p.Log())
		}
	})
	p.Await("to print its port", func() bool { return portLine.MatchString(p.Stdout()) })
	return &runningApp{p, "http://127.0.0.1:" + portLine.FindStringSubmatch(p.Stdout())[1], cmd.Process.Pid}
}

// serveWeir starts a server whose API takes apiToken, with a policy's text.
func serveWeir(t *testing.T, policy string, args ...string) *weirtest.Server {
	t.Helper()
	file := weirtest.File(t, "policy.yaml", policy)
	return weirtest.Serve(t, append([]string{"--policy", file, "--api-token", apiToken}, args...)...)
}

// forEachApp runs a test on every app, side by side.
func forEachApp(t *testing.T, test func(*testing.T, app)) {
	t.Parallel()
	for _, a := range apps {
		t.Run(a.name, func(t *testing.T) {
			t.Parallel()
			test(t, a)
		})
	}
}
