package policyfile_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
)

func watch(t *testing.T, path string) *policyfile.Watcher {
	return must(policyfile.Watch(t.Context(), path, slog.New(slog.DiscardHandler)))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ruleNamed(name string) string { return "rules:\n- {name: " + name + ", limit: 1/s}\n" }

// wantRules checks the names of the rules in force a second from now.
func wantRules(t *testing.T, w *policyfile.Watcher, want string) {
	t.Helper()
	time.Sleep(time.Second)
	var got string
	for _, r := range w.Current().Rules() {
		got += r.Name
	}
	if got != want {
		t.Fatalf("the rules are %q, want %q; %+v", got, want, w.Status())
	}
}

func TestSymlinkSwapsTakeEffectAndBadFilesDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := filepath.Join(t.TempDir(), "current")
		path := filepath.Join(link, "policy.yaml")
		point := func(name string) {
			check(t, os.Symlink(filepath.Dir(save(t, ruleNamed(name))), link+".new"))
			check(t, os.Rename(link+".new", link))
		}
		point("a")
		log := must(os.CreateTemp(t.TempDir(), "log"))
		defer log.Close()
		w := must(policyfile.Watch(t.Context(), path, slog.New(slog.NewTextHandler(log, nil))))
		for _, name := range []string{"b", "c", "d"} {
			point(name)
			wantRules(t, w, name)
		}
		for mention, spoil := range map[string]func(){
			"empty":        func() { write(t, path, "") },
			"no such file": func() { check(t, os.Remove(path)) },
			"limt":         func() { write(t, path, ruleWith("limt: 1")) },
		} {
			spoil()
			wantRules(t, w, "d")
			if err := w.Status().Err; err == nil || !strings.Contains(err.Error(), mention) || !strings.Contains(string(must(os.ReadFile(log.Name()))), mention) {
				t.Errorf("got %v, want %s in the status and the log", err, mention)
			}
		}
		write(t, path, ruleNamed("e"))
		wantRules(t, w, "e")
		wantRules(t, w, "e")
		if s := w.Status(); s.Err != nil || s.Reloads != 4 || s.Failures != 3 {
			t.Errorf("the status is %+v", s)
		}
	})
}

func TestNamedFilesReloadAllOrNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := "clients: {by: bearer, file: clients.yaml}\nrules: [{name: a, match: {client.plan: pro}, limit: blocked}]"
		path := save(t, text)
		w := watch(t, path)
		want := func(rule, blockedKey string) {
			t.Helper()
			if wantRules(t, w, rule); decide(t, w, policy.Map{"bearer": blockedKey}).Allowed {
				t.Fatalf("%s is not known", blockedKey)
			}
		}
		write(t, beside(path, "clients.yaml"), "- {key: k2, id: acme, plan: pro}\n")
		want("a", "k2")
		write(t, path, strings.NewReplacer("name: a", "name: b", "clients.yaml", "new.yaml").Replace(text))
		want("a", "k2")
		write(t, beside(path, "new.yaml"), "- {plan: pro}")
		want("a", "k2")
		write(t, beside(path, "new.yaml"), "- {key: k3, plan: pro}")
		want("b", "k3")
	})
}

func TestHalfWrittenFileIsNotTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := save(t, ruleNamed("a"))
		w := watch(t, path)
		text := "rules:\n"
		for i := range 10 {
			text += fmt.Sprintf("- {name: n%d, limit: 1/s}\n", i)
			write(t, path, text)
			time.Sleep(250 * time.Millisecond)
		}
		if s := w.Status(); s.Reloads+s.Failures != 0 {
			t.Fatalf("a growing file was read: %+v", s)
		}
		write(t, path, ruleNamed("b"))
		wantRules(t, w, "b")
		if runtime.GOOS != "linux" {
			return
		}
		f := must(os.Create(path))
		must(f.WriteString(ruleNamed("c")))
		time.Sleep(time.Minute)
		wantRules(t, w, "b")
		must(f.WriteString("- {name: d, limit: 1/s}\n"))
		check(t, f.Close())
		wantRules(t, w, "cd")
	})
}

func TestReloadsUnderLoadLoseNoCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const text = "rules: [{name: a, key: ip, limit: %d/month}]"
		path := save(t, fmt.Sprintf(text, 1_000_000_000))
		w := watch(t, path)
		var wg sync.WaitGroup
		var done atomic.Bool
		var sent atomic.Int64
		for range 2 {
			wg.Go(func() {
				for ; !done.Load(); runtime.Gosched() {
					v, err := w.Current().Decide(t.Context(), policy.Map{"ip": "192.0.2.1"}, policy.Request{})
					if sent.Add(1); err != nil || !v.Allowed {
						t.Errorf("got %+v, %v", v, err)
						return
					}
					v.Release()
				}
			})
		}
		for i := range 100 {
			write(t, path, fmt.Sprintf(text, 1_000_000_000+i))
			if err := w.Reload(); err != nil {
				t.Error(err)
			}
			runtime.Gosched()
		}
		done.Store(true)
		wg.Wait()
		if got, want := decide(t, w, policy.Map{}).Limits[0].Remaining, 1_000_000_099-sent.Load()-1; got != want || sent.Load() == 0 {
			t.Errorf("%d remain after %d requests, want %d", got, sent.Load(), want)
		}
	})
}
