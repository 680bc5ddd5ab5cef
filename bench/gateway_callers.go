package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

func gatewayCall() *rlsv3.RateLimitRequest {
	return &rlsv3.RateLimitRequest{Domain: "bench", Descriptors: []*commonv3.RateLimitDescriptor{
		{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "key", Value: "customer-1234"}}},
	}}
}

// checkCharged ends the scope unless each request of v took one unit. The budget
// was read by a request before v and one after it.
func checkCharged(v volley, before, after int64) {
	if charged := before - after - 1; charged < v.answers || charged > v.answers+v.abandoned {
		panic(failure{fmt.Errorf("%d requests were answered, and %d charged", v.answers, charged)})
	}
}

// A grpcCaller drives ShouldRateLimit with h2load.
type grpcCaller struct {
	scope  *scope
	url    string
	args   []string
	client rlsv3.RateLimitServiceClient
	counts bool // the server is a limiter, not the floor
}

const grpcPrefixBytes = 5 // before each message: a flag and the length

func (s *scope) grpcCaller(address string, counts bool) *grpcCaller {
	conn := must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials())))
	s.Cleanup(func() { _ = conn.Close() })
	message := must(proto.Marshal(gatewayCall()))
	body := file(s.TempDir(), "call", append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...))
	return &grpcCaller{
		scope: s, url: "http://" + address + rlsv3.RateLimitService_ShouldRateLimit_FullMethodName,
		args:   []string{"-d", body, "-H", "content-type: application/grpc", "-H", "te: trailers"},
		client: rlsv3.NewRateLimitServiceClient(conn), counts: counts,
	}
}

// checked runs fire between two calls of its own. h2load sees no gRPC status, but a call
// that fails has no message, and one that is refused leaves no budget.
func (c *grpcCaller) checked(fire func() volley) volley {
	admitted := func() (remaining, size int64) {
		answer := must(c.client.ShouldRateLimit(context.Background(), gatewayCall()))
		if answer.OverallCode != rlsv3.RateLimitResponse_OK {
			c.scope.Fatalf("%s answered %v", c.url, answer)
		}
		if c.counts {
			remaining = int64(answer.Statuses[0].LimitRemaining)
		}
		return remaining, int64(grpcPrefixBytes + proto.Size(answer))
	}
	before, sizeBefore := admitted()
	v := fire()
	after, sizeAfter := admitted()
	if v.bodyBytes < v.answers*min(sizeBefore, sizeAfter) || v.bodyBytes > v.answers*max(sizeBefore, sizeAfter) {
		c.scope.Fatalf("%d answers from %s had %d bytes, not %d each: some calls failed", v.answers, c.url, v.bodyBytes, sizeAfter)
	}
	if c.counts {
		checkCharged(v, before, after)
	}
	return v
}

const fewestCalls = 2000

// flatOut measures calls a second. Each time it sends as many as last took d.
func (c *grpcCaller) flatOut(d time.Duration) func() float64 {
	n := fewestCalls
	return func() float64 {
		v := c.checked(func() volley { return h2load(c.url, n, c.args...) })
		n = max(int(v.perSecond*d.Seconds()), fewestCalls)
		return v.perSecond
	}
}

// paced measures the 99th percentile of latency, in nanoseconds, at a set rate.
func (c *grpcCaller) paced(d time.Duration, perSecond float64) func() float64 {
	return func() float64 {
		var p99 time.Duration
		c.checked(func() (v volley) {
			v, p99 = c.scope.pacedH2load(c.url, max(int(perSecond*d.Seconds()), fewestCalls), perSecond, c.args...)
			return v
		})
		return float64(p99)
	}
}

// An httpCaller drives one path with wrk.
type httpCaller struct {
	path string
	args []string
	// remaining makes the same request once, and returns the budget that it leaves.
	remaining func(url string) int64
}

// beside measures requests a second, at Weir and at the floor.
func (c httpCaller) beside(weir, floor string, d time.Duration) (_, _ func() float64) {
	url := "http://" + weir + c.path
	return func() float64 {
			before := c.remaining(url)
			v := wrk(url, d, c.args...)
			time.Sleep(50 * time.Millisecond) // for the requests that wrk abandoned
			checkCharged(v, before, c.remaining(url))
			return v.perSecond
		}, func() float64 {
			return wrk("http://"+floor+c.path, d, c.args...).perSecond
		}
}

// posting returns the arguments that have wrk post a JSON body.
func (s *scope) posting(body string) []string {
	script := fmt.Appendf(nil, "wrk.method = 'POST'\nwrk.headers['Content-Type'] = 'application/json'\nwrk.body = %q\n", body)
	return []string{"-s", file(s.TempDir(), "post.lua", script)}
}

func (s *scope) jsonCaller() httpCaller {
	body := string(must(protojson.Marshal(gatewayCall())))
	return httpCaller{"/json", s.posting(body), func(url string) int64 {
		resp := must(http.Post(url, "application/json", strings.NewReader(body))) //nolint:bodyclose // it is, below
		defer resp.Body.Close()
		var answer rlsv3.RateLimitResponse
		must(0, protojson.Unmarshal(must(io.ReadAll(resp.Body)), &answer))
		return int64(answer.Statuses[0].LimitRemaining)
	}}
}

func authCaller() httpCaller {
	c, header := httpCaller{path: "/v1/auth"}, http.Header{}
	for name, value := range map[string]string{"For": "203.0.113.9", "Method": "GET", "Host": "shop.example", "Uri": "/orders/1"} {
		header.Set("X-Forwarded-"+name, value)
		c.args = append(c.args, "-H", "X-Forwarded-"+name+": "+value)
	}
	c.remaining = func(url string) int64 {
		req := must(http.NewRequest(http.MethodGet, url, nil))
		req.Header = header
		resp := must(http.DefaultClient.Do(req)) //nolint:bodyclose // it is, below
		defer resp.Body.Close()
		return must(strconv.ParseInt(resp.Header.Get("X-Ratelimit-Remaining"), 10, 64))
	}
	return c
}
