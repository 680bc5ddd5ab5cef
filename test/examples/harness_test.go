// Package examples runs each policy under examples/ through the weir binary.
package examples

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/testing/weirtest"
)

func TestMain(m *testing.M) {
	if err := os.Chdir("../../examples"); err != nil {
		panic(err)
	}
	weirtest.Main(m)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// edited returns a file's text with each pair of old and new text replaced.
func edited(t *testing.T, path string, pairs ...string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	for pair := range slices.Chunk(pairs, 2) {
		if !strings.Contains(string(data), pair[0]) {
			t.Fatalf("%s no longer has %q", path, pair[0])
		}
	}
	return strings.NewReplacer(pairs...).Replace(string(data))
}

// copyExample copies an example's directory, edits its policy, and returns the policy's path.
func copyExample(t *testing.T, name string, pairs ...string) string {
	t.Helper()
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(name)))
	path := filepath.Join(dir, "policy.yaml")
	check(t, os.WriteFile(path, []byte(edited(t, path, pairs...)), 0o600))
	return path
}

// A store starts a fresh place for counts, and returns it as a value for --store.
type store func(*testing.T) string

func inMemory(*testing.T) string { return "memory" }

func onBothStores(t *testing.T, test func(*testing.T, store)) {
	t.Parallel()
	for name, s := range map[string]store{
		"memory": inMemory,
		"redis":  func(t *testing.T) string { return redistest.Start(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, s)
		})
	}
}

// A service is an upstream. It answers with the status in Mock-Status, and echoes Weir-Degraded as
// Mock-Degraded. With Mock-Tokens it reports that usage, as events if the client accepts them.
// With Mock-Hold it starts an answer and leaves it open; see [request.hold].
type service struct {
	url  string
	hits atomic.Int64
}

func startService(t *testing.T) *service {
	s := new(service)
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.hits.Add(1)
	_, _ = io.Copy(io.Discard, r.Body)
	format := `{"usage": {"total_tokens": %s}}`
	w.Header().Set("Content-Type", "application/json")
	if r.Header.Get("Accept") == "text/event-stream" {
		format = "data: {\"usage\": null}\n\ndata: " + format + "\n\ndata: [DONE]\n\n"
		w.Header().Set("Content-Type", "text/event-stream")
	}
	w.Header().Set("Mock-Degraded", r.Header.Get("Weir-Degraded"))
	w.Header().Set("X-Accel-Buffering", "no") // has nginx pass on the start of an answer
	status, _ := strconv.Atoi(r.Header.Get("Mock-Status"))
	w.WriteHeader(cmp.Or(status, http.StatusOK))
	if tokens := r.Header.Get("Mock-Tokens"); tokens != "" {
		fmt.Fprintf(w, format, tokens)
	}
	if finished, ok := holds.Load(r.Header.Get("Mock-Hold")); ok {
		fmt.Fprint(w, " ")
		_ = http.NewResponseController(w).Flush()
		<-finished.(context.Context).Done()
	}
}

// A gateway is weir serve in front of a service.
type gateway struct {
	*weirtest.Server
	service *service
}

func serve(t *testing.T, policy string, s store) gateway {
	t.Helper()
	upstream := startService(t)
	// The long timeout keeps a busy machine from passing for an outage.
	return gateway{weirtest.Env{"WEIR_STATE=none"}.Serve(t, "--policy", policy, "--upstream", upstream.url,
		"--store", s(t), "--store-timeout", "20s"), upstream}
}

func (g gateway) get(path string) request {
	return request{method: http.MethodGet, url: g.Proxy + path}
}

func (g gateway) post(path, body string) request {
	return request{method: http.MethodPost, url: g.Proxy + path, body: body}.with("Content-Type", "application/json")
}

type verdict struct{ Limits []struct{ Used int } }

// peek asks the decision API how one rule would judge a caller with these attributes.
func (g gateway) peek(t *testing.T, rule string, attributes map[string]string) (v verdict) {
	t.Helper()
	body, err := json.Marshal(map[string]any{"rules": []string{rule}, "attributes": attributes, "peek": true})
	check(t, err)
	got := request{method: http.MethodPost, url: g.API + "/v1/check", body: string(body)}.with("Content-Type", "application/json").send(t)
	check(t, json.Unmarshal([]byte(got.body), &v))
	return v
}

func (g gateway) used(t *testing.T, rule string, attributes map[string]string) int {
	t.Helper()
	v := g.peek(t, rule, attributes)
	if len(v.Limits) != 1 {
		t.Fatalf("%s does not apply to %v", rule, attributes)
	}
	return v.Limits[0].Used
}

// awaitUsed is for settlements, which may land just after the client has its answer.
func (g gateway) awaitUsed(t *testing.T, rule string, attributes map[string]string, want int) {
	t.Helper()
	var got int
	if !eventually(func() bool { got = g.used(t, rule, attributes); return got == want }) {
		t.Fatalf("%v has used %d of %s; want %d", attributes, got, rule, want)
	}
}

func eventually(done func() bool) bool {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if done() {
			return true
		}
	}
	return false
}

// A request is a value: its methods return changed copies.
type request struct {
	method, url, body string
	header            http.Header
}

func (r request) with(name, value string) request {
	header := http.Header{}
	maps.Copy(header, r.header)
	header.Set(name, value)
	r.header = header
	return r
}

func (r request) from(ip string) request      { return r.with("X-Forwarded-For", ip) }
func (r request) key(key string) request      { return r.with("X-Api-Key", key) }
func (r request) bearer(token string) request { return r.with("Authorization", "Bearer "+token) }
func (r request) answered(status int) request { return r.with("Mock-Status", strconv.Itoa(status)) }
func (r request) using(tokens int) request    { return r.with("Mock-Tokens", strconv.Itoa(tokens)) }
func (r request) asForm() request {
	return r.with("Content-Type", "application/x-www-form-urlencoded")
}

var addressesGiven atomic.Int64

// newAddress returns a client address that no test has used.
func newAddress() string {
	n := addressesGiven.Add(1)
	return fmt.Sprintf("198.18.%d.%d", n/256, n%256)
}

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}, Timeout: 30 * time.Second}

func (r request) start(ctx context.Context) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, r.url, strings.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, r.header)
	return client.Do(req)
}

type answer struct {
	status int
	header http.Header
	body   string
}

// send may be called from any goroutine.
func (r request) send(t *testing.T) answer {
	t.Helper()
	resp, err := r.start(t.Context())
	if err != nil {
		t.Error(err)
		return answer{}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Error(err)
	}
	return answer{resp.StatusCode, resp.Header, string(body)}
}

func (r request) want(t *testing.T, status int) answer {
	t.Helper()
	return r.wantTimes(t, 1, status)
}

// wantTimes sends r n times in turn, and returns the last answer.
func (r request) wantTimes(t *testing.T, n, status int) (got answer) {
	t.Helper()
	for i := range n {
		if got = r.send(t); got.status != status {
			t.Fatalf("%s %s %s, %d of %d: got %d %s; want %d", r.method, r.url, r.body, i+1, n, got.status, got.body, status)
		}
	}
	return got
}

func (r request) wantRefusedBy(t *testing.T, rule string) answer {
	t.Helper()
	got := r.want(t, http.StatusTooManyRequests)
	if !strings.Contains(got.body, strconv.Quote(rule)) {
		t.Fatalf("%s %s: refused with %s; want the rule %s", r.method, r.url, got.body, rule)
	}
	return got
}

// atOnce sends r n times in parallel, and counts the answers by status.
func (r request) atOnce(t *testing.T, n int) map[int]int {
	statuses := make([]int, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { statuses[i] = r.send(t).status })
	}
	wg.Wait()
	counts := map[int]int{}
	for _, status := range statuses {
		counts[status]++
	}
	return counts
}

// holds maps each value of Mock-Hold to the context whose end finishes that answer.
var holds sync.Map

// hold has the service keep r in flight until finish is called or the test ends.
func (r request) hold(t *testing.T) (finish func()) {
	t.Helper()
	finished, finish := context.WithCancel(t.Context())
	id := rand.Text()
	holds.Store(id, finished)
	resp, err := r.with("Mock-Hold", id).start(t.Context())
	check(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	if resp.StatusCode != http.StatusOK {
		t.Fatalf("%s %s: got %d; want it admitted", r.method, r.url, resp.StatusCode)
	}
	return finish
}

func (r request) awaitAdmitted(t *testing.T) {
	t.Helper()
	if !eventually(func() bool { return r.send(t).status == http.StatusOK }) {
		t.Fatalf("%s %s was never admitted", r.method, r.url)
	}
}

// wantQuota checks the size of a rule's budget, as the RateLimit-Policy field gives it.
func (a answer) wantQuota(t *testing.T, rule string, quota int) {
	t.Helper()
	got := strings.Join(a.header.Values("RateLimit-Policy"), ", ")
	if want := fmt.Sprintf("%q;q=%d;", rule, quota); !strings.Contains(got+";", want) {
		t.Errorf("RateLimit-Policy is %s; want %s in it", got, want)
	}
}

// wantHidden checks that no header tells of a rule.
func (a answer) wantHidden(t *testing.T, rule string) {
	t.Helper()
	if strings.Contains(fmt.Sprint(a.header), rule) {
		t.Errorf("the headers tell of %s: %v", rule, a.header)
	}
}

func (a answer) wantRetryAbout(t *testing.T, want time.Duration) {
	t.Helper()
	seconds, _ := strconv.Atoi(a.header.Get("Retry-After"))
	if got := time.Duration(seconds) * time.Second; got > want || got < want-30*time.Second {
		t.Errorf("Retry-After is %v; want about %v", got, want)
	}
}

func (s *service) wantHits(t *testing.T, want int64) {
	t.Helper()
	if got := s.hits.Load(); got != want {
		t.Fatalf("the service got %d requests; want %d", got, want)
	}
}
