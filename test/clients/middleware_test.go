package clients

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testing/weirtest"
)

var quiet = flag.Bool("quiet", false, "the machine is otherwise idle: hold an answer to the client's timeout plus 10 ms")

const slotPolicy = `
rules:
  - {name: slot, match: {path: [/stream, /slot]}, limit: 1 concurrent}
  - {name: count, match: {path: /count}, key: ip, limit: 100/day sliding-log}
`

// takeSlot starts a stream, and returns a function that hangs up.
func takeSlot(t *testing.T, app *runningApp) (hangUp func()) {
	t.Helper()
	stream, err := get("/stream").open(t, app.url) //nolint:bodyclose // hangUp closes it
	if err != nil {
		t.Fatal(err)
	}
	get("/slot").expect(t, app.url, 429)
	return func() { stream.Body.Close() }
}

// awaitFreeSlot fails the test unless the slot is freed long before it would expire.
func awaitFreeSlot(t *testing.T, weir *weirtest.Server) {
	t.Helper()
	peek := request{"/v1/check", []string{"Authorization: Bearer " + apiToken}, `{"attributes":{"path":"/slot"},"peek":true}`}
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if peek.send(t, weir.API).status == 200 {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal("the slot is still taken")
		}
	}
}

func isJudged(r response) bool { return r.header.Get("X-RateLimit-Remaining") != "" }

// tap returns the URL of a relay to target, and a function that returns all that has been sent to it.
func tap(t *testing.T, target string) (base string, sent func() string) {
	u, err := url.Parse(target)
	if err != nil {
		t.Fatal(err)
	}
	var mu sync.Mutex
	var calls []byte
	relay := httputil.NewSingleHostReverseProxy(u)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call, _ := httputil.DumpRequest(r, true) // a call that is cut short fails in the relay
		mu.Lock()
		calls = append(calls, call...)
		mu.Unlock()
		relay.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, func() string {
		mu.Lock()
		defer mu.Unlock()
		return string(calls)
	}
}

func TestMiddleware(t *testing.T) {
	forEachApp(t, func(t *testing.T, a app) {
		file := weirtest.File(t, "policy.yaml", slotPolicy+"  - {name: key, key: header.x-key, on_missing: skip, limit: 1000/s, headers: false}\n")
		weir := weirtest.Serve(t, "--policy", file, "--api-token", apiToken)
		relay, sent := tap(t, weir.API)
		app := a.start(t, options{url: relay})

		t.Run("sends only what the policy reads", func(t *testing.T) {
			r := jsonLogin("secret", 8)
			r.path += "?q=secret"
			r.headers = append(r.headers, "X-Key: wanted", "Authorization: Bearer secret", "Cookie: a=secret", "X-Team: secret")
			r.expect(t, app.url, 200)
			get("/slot").expect(t, app.url, 200)
			unread := regexp.MustCompile(`(?i)secret|x-rows|"body(_base64)?": ?"`)
			if calls := sent(); unread.MatchString(calls) || !strings.Contains(calls, "wanted") {
				t.Errorf("Weir was sent:\n%s", calls)
			}
		})
		t.Run("frees the slot of a client that hangs up", func(t *testing.T) {
			takeSlot(t, app)()
			awaitFreeSlot(t, weir)
		})
		t.Run("follows a reload", func(t *testing.T) {
			const policy = "rules: [{name: team, key: header.x-team, on_missing: reject, limit: 1/day sliding-log}]"
			if err := os.WriteFile(file, []byte(policy), 0o600); err != nil {
				t.Fatal(err)
			}
			weir.Signal(syscall.SIGHUP)
			weir.Await("to reload", func() bool {
				needs := get("/v1/needs", "Authorization: Bearer "+apiToken).expect(t, weir.API, 200)
				return strings.Contains(needs.body, "x-team")
			})
			for _, s := range keyedBy(get("/any", "X-Team: a"), get("/any", "X-Team: b")) {
				s.expect(t, app.url, s.status)
			}
		})
	})
}

func TestWrongTokenRefuses(t *testing.T) {
	weir := serveWeir(t, slotPolicy)
	forEachApp(t, func(t *testing.T, a app) {
		app := a.start(t, options{url: weir.API, token: "wrong"})
		get("/count").expect(t, app.url, 503)
		app.Await("to log the cause", func() bool { return strings.Contains(app.Log(), "401") })
	})
}

func TestFrozenWeir(t *testing.T) {
	const timeout, rounds, callers = 400 * time.Millisecond, 4, 8
	const mostSockets = 28 // 16 overdue calls, and some that are closing; fewer than the requests
	slack := 3 * time.Second
	if *quiet {
		slack = 10 * time.Millisecond
	}
	forEachApp(t, func(t *testing.T, a app) {
		weir := serveWeir(t, slotPolicy)
		app := a.start(t, options{url: weir.API, timeout: timeout})
		get("/any").expect(t, app.url, 200) // the client now knows the needs
		hangUp := takeSlot(t, app)
		files, memory := usage(t, app.pid)

		freeze(weir)
		hangUp()
		for range rounds {
			var calls sync.WaitGroup
			for i := range callers {
				calls.Go(func() { get([]string{"/count", "/slot"}[i%2]).expect(t, app.url, 200) })
			}
			calls.Wait()
		}
		if got := get("/count").expect(t, app.url, 200); got.took > timeout+slack || isJudged(got) {
			t.Errorf("answered in %v with %v; want no limits, within %v", got.took, got.header, timeout+slack)
		}
		if f, m := usage(t, app.pid); f > files+mostSockets || m > memory+32<<20 {
			t.Errorf("open files went from %d to %d, and memory from %d to %d bytes", files, f, memory, m)
		}

		weir.Signal(syscall.SIGCONT)
		awaitFreeSlot(t, weir)
		var last response
		sent := rounds*callers/2 + 1
		app.Await("to be judged again", func() bool {
			sent++
			last = get("/count").expect(t, app.url, 200)
			return isJudged(last)
		})
		if left, _ := strconv.Atoi(last.header.Get("X-RateLimit-Remaining")); 100-left > sent {
			t.Errorf("%d requests were charged %d", sent, 100-left)
		}
		awaitFreeSlot(t, weir)
	})
}

// freeze returns once Weir has stopped answering, which is a moment after the signal.
func freeze(weir *weirtest.Server) {
	weir.Signal(syscall.SIGSTOP)
	impatient := http.Client{Timeout: 100 * time.Millisecond}
	weir.Await("to stop", func() bool {
		resp, err := impatient.Get(weir.API + "/healthz")
		if err == nil {
			resp.Body.Close()
		}
		return err != nil
	})
}

// usage returns how many files a process has open, and its resident bytes.
func usage(t *testing.T, pid int) (files, memory int) {
	t.Helper()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	if err != nil {
		t.Fatal(err)
	}
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		t.Fatal(err)
	}
	pages, _ := strconv.Atoi(strings.Fields(string(statm))[1])
	return len(open), pages * os.Getpagesize()
}
