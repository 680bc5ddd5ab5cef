package examples

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testing/weirtest"
)

func TestEveryExamplePassesItsCasesAndHasNoWarning(t *testing.T) {
	t.Parallel()
	policies, _ := filepath.Glob("*/policy.yaml")
	if len(policies) == 0 {
		t.Fatal("found no example")
	}
	for _, policy := range policies {
		cases := filepath.Join(filepath.Dir(policy), "cases.yaml")
		edited(t, cases) // makes the test cache depend on it
		for _, args := range [][]string{{"test", policy, cases}, {"check", "--strict", "--offline", policy}} {
			if got := weirtest.Run(t, args...); got.ExitCode != 0 {
				t.Errorf("weir %s:\n%s%s", strings.Join(args, " "), got.Stdout, got.Stderr)
			}
		}
	}
}

func TestALoosenedPolicyFailsItsCases(t *testing.T) {
	t.Parallel()
	got := weirtest.Run(t, "test", copyExample(t, "nginx", "burst 21", "burst 22"), "nginx/cases.yaml")
	const want = "FAIL  burst=20 nodelay\n      nginx/cases.yaml:6: refused_by is none, want api;"
	if got.ExitCode != 1 || !strings.Contains(got.Stdout, want) || !strings.Contains(got.Stderr, "1 of 5 cases failed") {
		t.Errorf("got %+v", got)
	}
}

func TestCheckForCI(t *testing.T) {
	t.Parallel()
	var report struct {
		Valid bool
		Error struct {
			File string
			Line int
		}
		Warnings []struct{ Field, Message string }
	}
	run := func(wantCode int, args ...string) {
		t.Helper()
		got := weirtest.Run(t, append([]string{"check", "--json", "--offline"}, args...)...)
		if err := json.Unmarshal([]byte(got.Stdout), &report); err != nil || got.ExitCode != wantCode {
			t.Fatalf("%q: %v, %+v", args, err, got)
		}
	}
	policy := copyExample(t, "everything", "cost: 50}", "cost: 70}")
	run(0, policy)
	run(1, "--strict", policy)
	if !report.Valid || len(report.Warnings) != 1 || report.Warnings[0].Field != "rules[3].cost[0]" {
		t.Errorf("a cost that never fits gives %+v", report)
	}
	list := filepath.Join(filepath.Dir(policy), "abusers.txt")
	check(t, os.WriteFile(list, []byte("192.0.2.1\n192.0.2\n"), 0o600))
	run(1, policy)
	if report.Valid || report.Error.File != list || report.Error.Line != 2 {
		t.Errorf("a bad list gives %+v", report)
	}
}
