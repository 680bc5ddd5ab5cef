package weirgrpc_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir"
	"github.com/weir/weir/weirgrpc"
)

// paced is a server with one limit, and a client with another.
func paced(t *testing.T, server, client string, opts ...weirgrpc.ClientOption) *rig {
	everyone := weirgrpc.WithKey(func(context.Context, weirgrpc.Call) string { return "everyone" })
	return start(t, weirgrpc.Limit(limiter(t, server), everyone), weirgrpc.Pace(limiter(t, client), opts...).DialOptions()...)
}

func wantElapsed(t *testing.T, since time.Time, want time.Duration) {
	t.Helper()
	if got := time.Since(since); got < want || got > want+5*time.Millisecond {
		t.Errorf("took %v; want %v", got, want)
	}
}

func TestClientWaitsItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := paced(t, "unlimited", "2/s", weirgrpc.WithClientCost(func(context.Context, weirgrpc.Call) int64 { return 2 })), time.Now()
		for range 4 {
			r.expect(codes.OK)
		}
		soon, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		if _, err := r.client.Check(soon, nil); status.Code(err) != codes.DeadlineExceeded || !errors.Is(err, weir.ErrDeadline) {
			t.Errorf("a wait past the deadline got %v", err)
		}
		wantElapsed(t, began, 3*time.Second)
	})
}

func TestClientObeysTheServer(t *testing.T) {
	const exhausted, s = codes.ResourceExhausted, time.Second
	for name, c := range map[string]struct {
		code, want       codes.Code
		retryInfo, pause time.Duration
		trailer          []string
	}{
		"RetryInfo":          {code: exhausted, retryInfo: 7 * s, pause: 7 * s},
		"pushback":           {code: exhausted, trailer: []string{"grpc-retry-pushback-ms", "7000"}, pause: 7 * s},
		"the longer":         {code: exhausted, retryInfo: 9 * s, trailer: []string{"grpc-retry-pushback-ms", "10"}, pause: 9 * s},
		"unavailable":        {code: codes.Unavailable, retryInfo: s, pause: s},
		"no wait named":      {code: exhausted, want: exhausted},
		"told not to retry":  {code: exhausted, trailer: []string{"grpc-retry-pushback-ms", "-1"}, want: exhausted},
		"malformed pushback": {code: exhausted, trailer: []string{"grpc-retry-pushback-ms", "soon"}, want: exhausted},
		"huge pushback":      {code: exhausted, trailer: []string{"grpc-retry-pushback-ms", "99999999999999999999999"}, want: exhausted, pause: time.Hour},
		"another code":       {code: codes.Aborted, retryInfo: s, want: codes.Aborted},
		"spent quota":        {trailer: []string{"x-ratelimit-remaining", "0", "x-ratelimit-reset", "5"}, pause: 5 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, began := paced(t, "unlimited", "1000/s"), time.Now()
				r.work = func(ctx context.Context) error {
					r.work = nil
					_ = grpc.SetTrailer(ctx, metadata.Pairs(c.trailer...))
					refusal := status.New(c.code, "no")
					if c.retryInfo > 0 {
						refusal, _ = refusal.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(c.retryInfo)})
					}
					return refusal.Err()
				}
				r.expect(c.want)
				r.expect(codes.OK)
				wantElapsed(t, began, c.pause)
			})
		})
	}
}

func TestAPauseIsCappedAndHoldsOnlyItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := "a"
		r, began := paced(t, "1/hour", "1000/s", weirgrpc.WithRetries(0), weirgrpc.WithMaxPause(time.Minute),
			weirgrpc.WithClientKey(func(context.Context, weirgrpc.Call) string { return key })), time.Now()
		r.expect(codes.OK)
		r.expect(codes.ResourceExhausted)
		key = "b"
		r.expect(codes.ResourceExhausted)
		wantElapsed(t, began, 0)
		key = "a"
		r.expect(codes.ResourceExhausted)
		wantElapsed(t, began, time.Minute)
	})
}

func TestOversizedMessageIsNoReasonToPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := paced(t, "unlimited", "1000/s"), time.Now()
		_, err := r.client.Check(t.Context(), &healthv1.HealthCheckRequest{Service: string(make([]byte, 5<<20))})
		if status.Code(err) != codes.ResourceExhausted {
			t.Fatalf("got %v", err)
		}
		r.expect(codes.OK)
		wantElapsed(t, began, 0)
	})
}

func TestClientRetriesRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, attempts := paced(t, "unlimited", "1000/s", weirgrpc.WithRetries(2)), 0
		r.work = func(ctx context.Context) error {
			attempts++
			_ = grpc.SetTrailer(ctx, metadata.Pairs("grpc-retry-pushback-ms", "100"))
			return status.Error(codes.ResourceExhausted, "no")
		}
		if _, pushback := r.expect(codes.ResourceExhausted); attempts != 3 || pushback != "100" {
			t.Errorf("%d attempts, and the pushback %q", attempts, pushback)
		}
	})
}

func TestRefusedStreamPausesAndFreesItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := paced(t, "1/min", "1 concurrent", weirgrpc.WithRetries(0)), time.Now()
		r.expect(codes.OK)
		stream, err := r.client.Watch(t.Context(), nil)
		if err == nil {
			_, err = stream.Recv()
		}
		if status.Code(err) != codes.ResourceExhausted {
			t.Fatalf("got %v", err)
		}
		r.expect(codes.OK)
		wantElapsed(t, began, time.Minute)
	})
}

func TestClientStreamHoldsItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := paced(t, "unlimited", "1 concurrent"), time.Now()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(5*time.Minute, cancel)
		if _, err := r.client.Watch(ctx, nil); err != nil {
			t.Fatal(err)
		}
		r.expect(codes.OK)
		wantElapsed(t, began, 5*time.Minute)
	})
}
