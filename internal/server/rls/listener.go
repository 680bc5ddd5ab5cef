package rls

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
)

// Healthy returns health checks that pass under every name that a gateway may ask for.
func Healthy() *health.Server {
	checks := health.NewServer()
	for _, name := range []string{"ratelimit", rlsv3.RateLimitService_ServiceDesc.ServiceName} {
		checks.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	return checks
}

// Serve answers calls and health checks on socket until ctx ends. It then reports itself
// as not serving, gives open calls drainTimeout to finish, and cuts off the rest.
func Serve(ctx context.Context, srv *grpc.Server, checks *health.Server, socket net.Listener, drainTimeout time.Duration) error {
	grpc_health_v1.RegisterHealthServer(srv, watchUntil{checks, ctx})
	defer srv.Stop()
	defer context.AfterFunc(ctx, func() {
		checks.Shutdown()
		defer time.AfterFunc(drainTimeout, srv.Stop).Stop()
		srv.GracefulStop()
	})()
	if err := srv.Serve(socket); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
		return fmt.Errorf("the grpc listener failed: %w", err)
	}
	return nil
}

// watchUntil ends health watches at shutdown, which would otherwise hold up the drain.
type watchUntil struct {
	*health.Server
	running context.Context
}

func (w watchUntil) Watch(req *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	ctx, end := context.WithCancel(stream.Context())
	defer end()
	defer context.AfterFunc(w.running, end)()
	return w.Server.Watch(req, watch{stream, ctx})
}

type watch struct {
	grpc_health_v1.Health_WatchServer
	ctx context.Context
}

func (w watch) Context() context.Context { return w.ctx }
