package rls

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/internal/server"
)

// Serve answers calls and health checks on socket until ctx ends. It then reports itself
// as not serving, gives open calls drainTimeout to finish, and cuts off the rest.
func Serve(ctx context.Context, srv *grpc.Server, socket net.Listener, drainTimeout time.Duration) error {
	checks := health.NewServer()
	for _, name := range []string{"ratelimit", rlsv3.RateLimitService_ServiceDesc.ServiceName} {
		checks.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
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

// RequireToken lets through only calls with the metadata "authorization: Bearer token".
// An empty token lets everything through. It logs the others, since Envoy admits their
// requests by default and nobody would notice.
func RequireToken(token string, log *slog.Logger, next rlsv3.RateLimitServiceServer) rlsv3.RateLimitServiceServer {
	if token == "" {
		return next
	}
	return guarded{next, server.Throttled(log), header.NewToken(token)}
}

type guarded struct {
	next rlsv3.RateLimitServiceServer
	log  *slog.Logger
	want header.Token
}

func (g guarded) ShouldRateLimit(ctx context.Context, call *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	if g.want.Authorizes(metadata.ValueFromIncomingContext(ctx, "authorization")) {
		return g.next.ShouldRateLimit(ctx, call)
	}
	g.log.Warn("a gRPC call has a missing or wrong token, and was not judged")
	return nil, status.Error(codes.Unauthenticated, `the token is missing or wrong; send "authorization: Bearer <token>"`)
}
