package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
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

// atWeir measures requests a second, each of which is to be charged.
func (c httpCaller) atWeir(address string, d time.Duration) func() float64 {
	url := "http://" + address + c.path
	return charged(func() int64 { return c.remaining(url) }, func() volley { return wrk(url, d, c.args...) })
}

// atFloor measures the same requests at a server that counts nothing.
func (c httpCaller) atFloor(address string, d time.Duration) func() float64 {
	return func() float64 { return wrk("http://"+address+c.path, d, c.args...).perSecond }
}

func (s *scope) jsonCaller() httpCaller {
	body := string(must(protojson.Marshal(gatewayCall())))
	return httpCaller{"/json", s.posting(body), func(url string) int64 {
		var answer rlsv3.RateLimitResponse
		must(0, protojson.Unmarshal([]byte(fetch(request(url, body)).body), &answer))
		return int64(answer.Statuses[0].LimitRemaining)
	}}
}

// checkCaller gives /v1/check one attribute.
func (s *scope) checkCaller(attribute string) httpCaller {
	body := fmt.Sprintf(`{"attributes": {%q: "customer-1234"}}`, attribute)
	return httpCaller{"/v1/check", s.posting(body), func(url string) int64 {
		return int64(figure(fetch(request(url, body)).body, `"remaining":(\d+)`))
	}}
}

func authCaller() httpCaller {
	headers := []string{"X-Forwarded-For", "203.0.113.9", "X-Forwarded-Method", "GET", "X-Forwarded-Host", "shop.example", "X-Forwarded-Uri", "/orders/1"}
	var args []string
	for pair := range slices.Chunk(headers, 2) {
		args = append(args, "-H", pair[0]+": "+pair[1])
	}
	return httpCaller{"/v1/auth", args, func(url string) int64 { return remainingIn(fetch(request(url, "", headers...)).Header) }}
}
