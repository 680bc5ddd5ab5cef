package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/server/api"
	"github.com/weir/weir/internal/server/proxy"
	"github.com/weir/weir/internal/server/rls"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
	"github.com/weir/weir/weirgrpc"
	"github.com/weir/weir/weirhttp"
)

// A door is one interface to the limiter.
type door struct {
	name string
	has  func(*wideCase) bool // nil if it has every case
	time func(h *harness, c *wideCase, name string) (ns float64)
}

var doors = []door{
	{"library", func(c *wideCase) bool { return c.rules == 1 && !c.history }, timeLibrary},
	{"middleware", nil, timeMiddleware},
	{"interceptor", nil, timeInterceptor},
	{"proxy", nil, timeProxy},
	{"/v1/check", nil, timeCheck},
	{"/v1/batch of 100", needsNoWait, timeBatch(100)},
	{"/v1/batch of 1,000", needsNoWait, timeBatch(1000)},
	{"/v1/auth", needsNoEnd, timeAuth},
	{"Envoy on a policy", needsNoWait, timeEnvoyOnPolicy},
	{"Envoy on descriptors", func(c *wideCase) bool { return needsNoWait(c) && !c.history }, timeEnvoyOnDescriptors},
	{"replay", func(c *wideCase) bool { return needsNoEnd(c) && c.openShared == nil }, timeReplay},
}

// widePath nearly matches the rules that do not apply.
const widePath = "/api/service-0/items"

// needsNoEnd is for the doors that never see a request end.
func needsNoEnd(c *wideCase) bool { return !c.concurrent() }

// needsNoWait is for those that cannot hold a request either.
func needsNoWait(c *wideCase) bool { return needsNoEnd(c) && !c.queues() }

func timeLibrary(h *harness, c *wideCase, name string) float64 {
	ctx := context.Background()
	allow := func(key string) (bool, error) {
		d, err := c.limiter.Allow(ctx, key)
		return d.Allowed, err
	}
	switch {
	case c.queues():
		allow = func(key string) (bool, error) {
			err := c.limiter.Wait(ctx, key)
			if errors.Is(err, weir.ErrQueueFull) {
				return false, nil
			}
			return err == nil, err
		}
	case c.concurrent():
		allow = func(key string) (bool, error) {
			hold, err := c.limiter.Reserve(ctx, key, 1)
			if err != nil {
				return false, err
			}
			return hold.Allowed, hold.Release(ctx)
		}
	}
	return h.timeCalls(c, name, func() allowFunc { return allow })
}

// An answerWriter keeps a response, and takes deadlines as a server's writer does.
type answerWriter struct {
	discardWriter
	body []byte
}

func (w *answerWriter) Write(p []byte) (int, error) {
	w.body = append(w.body, p...)
	return len(p), nil
}

func (*answerWriter) SetReadDeadline(time.Time) error  { return nil }
func (*answerWriter) SetWriteDeadline(time.Time) error { return nil }

// ask reports whether handler admits r.
func (w *answerWriter) ask(handler http.Handler, r *http.Request) (bool, error) {
	if w.header == nil {
		w.header = http.Header{}
	}
	clear(w.header)
	w.status, w.body = http.StatusOK, w.body[:0]
	handler.ServeHTTP(w, r)
	if w.status/100 != 2 && w.status != http.StatusTooManyRequests {
		return false, fmt.Errorf("status %d: %s", w.status, w.body)
	}
	return w.status != http.StatusTooManyRequests, nil
}

// getting sends each key to handler in a header, after the given names and values.
func getting(handler http.Handler, path string, header ...string) func() allowFunc {
	return func() allowFunc {
		w, r, value := new(answerWriter), httptest.NewRequest(http.MethodGet, path, http.NoBody), []string{""}
		for i := 0; i < len(header); i += 2 {
			r.Header.Set(header[i], header[i+1])
		}
		r.Header["X-Key"] = value
		return func(key string) (bool, error) {
			value[0] = key
			return w.ask(handler, r)
		}
	}
}

var emptyHandler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })

func timeMiddleware(h *harness, c *wideCase, name string) float64 {
	return h.timeCalls(c, name, getting(weirhttp.Enforce(c.policy)(emptyHandler), widePath))
}

func timeProxy(h *harness, c *wideCase, name string) float64 {
	upstream := httptest.NewServer(emptyHandler)
	defer upstream.Close()
	config := proxy.Config{Upstream: must(proxy.ParseUpstream(upstream.URL)), ClientTimeout: time.Minute, Log: slog.Default()}
	return h.timeCalls(c, name, getting(proxy.New(c.policy, config), widePath))
}

func (c *wideCase) api() http.Handler {
	return api.New(c.policy, "", 0, func() error { return nil }, slog.Default())
}

func timeAuth(h *harness, c *wideCase, name string) float64 {
	handler, client := c.api(), []string{"203.0.113.9"}
	gateway := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header["X-Forwarded-For"] = client // the handler takes it out
		handler.ServeHTTP(w, r)
	})
	return h.timeCalls(c, name, getting(gateway, "/v1/auth", "X-Forwarded-Method", "GET", "X-Forwarded-Host", "shop.example", "X-Forwarded-Uri", widePath))
}

// timeCheck counts the second call that gives a concurrency slot back.
func timeCheck(h *harness, c *wideCase, name string) float64 {
	handler := c.api()
	return h.timeCalls(c, name, func() allowFunc {
		var (
			w           answerWriter
			text        []byte
			reader      bytes.Reader
			body        = io.NopCloser(&reader)
			check, done = httptest.NewRequest(http.MethodPost, "/v1/check", nil), httptest.NewRequest(http.MethodPost, "/v1/settle", nil)
		)
		post := func(r *http.Request) (bool, error) {
			reader.Reset(text)
			r.Body, r.ContentLength = body, int64(len(text))
			return w.ask(handler, r)
		}
		return func(key string) (bool, error) {
			text = append(append(append(text[:0], `{"attributes":{"path":"`+widePath+`","header.x-key":"`...), key...), `"}}`...)
			ok, err := post(check)
			if !ok || !c.concurrent() {
				return ok, err
			}
			_, ticket, _ := bytes.Cut(w.body, []byte(`"ticket":`))
			text = append(append(text[:0], `{"ticket":`...), ticket...)
			return post(done)
		}
	})
}

// timeBatch times a check that is sent among size others, as a client that gathers its checks does.
func timeBatch(size int) func(*harness, *wideCase, string) float64 {
	return func(h *harness, c *wideCase, name string) float64 {
		handler, alone := c.api(), *c
		alone.callers = 1
		return h.timeCalls(&alone, name, func() allowFunc {
			var w answerWriter
			var checks [][]byte
			return func(key string) (bool, error) {
				checks = append(checks, []byte(`{"attributes":{"path":"`+widePath+`","header.x-key":"`+key+`"}}`))
				if len(checks) < size {
					return c.admitted, nil // the answer to the whole batch is checked below
				}
				body := slices.Concat([]byte(`{"checks":[`), bytes.Join(checks, []byte(",")), []byte("]}"))
				checks = checks[:0]
				_, err := w.ask(handler, httptest.NewRequest(http.MethodPost, "/v1/batch", bytes.NewReader(body)))
				if n := bytes.Count(w.body, fmt.Appendf(nil, `"allowed":%v`, c.admitted)); err == nil && n != size {
					err = fmt.Errorf("%d of %d checks got the right answer", n, size)
				}
				return c.admitted, err
			}
		})
	}
}

// A quietStream takes the metadata that an interceptor sends.
type quietStream struct{}

func (quietStream) Method() string               { return widePath }
func (quietStream) SetHeader(metadata.MD) error  { return nil }
func (quietStream) SendHeader(metadata.MD) error { return nil }
func (quietStream) SetTrailer(metadata.MD) error { return nil }

func timeInterceptor(h *harness, c *wideCase, name string) float64 {
	interceptor, info := weirgrpc.Enforce(c.policy), &grpc.UnaryServerInfo{FullMethod: widePath}
	handler := func(_ context.Context, request any) (any, error) { return request, nil }
	return h.timeCalls(c, name, func() allowFunc {
		value := []string{""}
		ctx := metadata.NewIncomingContext(grpc.NewContextWithServerTransportStream(context.Background(), quietStream{}), metadata.MD{"x-key": value})
		return func(key string) (bool, error) {
			value[0] = key
			_, err := interceptor.Unary(ctx, nil, info, handler)
			if status.Code(err) == codes.ResourceExhausted {
				return false, nil
			}
			return err == nil, err
		}
	})
}

// calling sends each key to service in a descriptor, after the path.
func calling(service rlsv3.RateLimitServiceServer) func() allowFunc {
	return func() allowFunc {
		entries := []*commonv3.RateLimitDescriptor_Entry{{Key: "path", Value: widePath}, {Key: "header.x-key"}}
		call := &rlsv3.RateLimitRequest{Domain: "wide", Descriptors: []*commonv3.RateLimitDescriptor{{Entries: entries}}}
		return func(key string) (bool, error) {
			entries[1].Value = key
			answer, err := service.ShouldRateLimit(context.Background(), call)
			return answer.GetOverallCode() == rlsv3.RateLimitResponse_OK, err
		}
	}
}

func timeEnvoyOnPolicy(h *harness, c *wideCase, name string) float64 {
	return h.timeCalls(c, name, calling(rls.NewService(c.policy, slog.Default())))
}

func timeEnvoyOnDescriptors(h *harness, c *wideCase, name string) float64 {
	text := []byte("domain: wide\ndescriptors:\n")
	for i := range c.rules {
		text = fmt.Appendf(text, "- {key: path, value: /api/service-%d/items, descriptors: [{key: header.x-key, limit: %s, sync: %s}]}\n", i, c.limit, c.sync)
	}
	options := envoy.Options{Timeout: time.Minute}
	if c.openShared != nil {
		options.Store = c.store
	}
	service := envoy.NewService(options)
	must(0, service.SetConfig(must(envoy.ParseFiles([]envoy.File{{Name: "wide.yaml", Data: text}}, false))))
	c.meetKeys(func(key string) error {
		_, err := calling(service)()(key)
		return err
	})
	return h.timeCalls(c, name, calling(service))
}

// timeReplay times one whole run, less compiling the policy. It includes each key's
// first request, which is admitted: with many keys, half of all.
func timeReplay(_ *harness, c *wideCase, name string) float64 {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var chunk []byte
	chunkLines, stream := max(c.keys, 1000), c.stream
	for range chunkLines {
		chunk = fmt.Appendf(chunk, `{"time":1700000000,"path":%q,"header.x-key":"%s%s"}`+"\n", widePath, c.keyPrefix, stream.next())
	}
	chunks := make([]io.Reader, max(100_000/chunkLines, 2))
	for i := range chunks {
		chunks[i] = bytes.NewReader(chunk)
	}
	var compiling time.Duration
	compile := func(store weir.Store) (*policy.Policy, error) {
		defer func(before time.Duration) { compiling += ownCPU() - before }(ownCPU())
		return policyfile.Parse("wide.yaml", c.policyText(), policy.WithStore(store))
	}
	lines, before := int64(len(chunks)*chunkLines), ownCPU()
	report := must(replay.Run(context.Background(), compile, []replay.Log{{Name: name, Reader: io.MultiReader(chunks...)}}, replay.Options{Reorder: 10_000}))
	took, want := ownCPU()-before-compiling, int64(c.keys)
	if c.admitted {
		want = lines
	}
	if report.Requests != lines || report.Allowed != want {
		c.scope.Fatalf("%s admitted %d of %d requests, want %d of %d", name, report.Allowed, report.Requests, want, lines)
	}
	return float64(took) / float64(lines)
}
