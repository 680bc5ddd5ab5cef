package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/internal/server/rls"
	"github.com/weir/weir/policy"
)

// listenGRPC binds --grpc, and returns what serves it until ctx ends.
func (c *serveCommand) listenGRPC(ctx context.Context, policies policy.Provider, certificate *tls.Config, log *slog.Logger) (serve func() error, err error) {
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", string(c.GRPC))
	if err != nil {
		return nil, fmt.Errorf("starting the grpc listener: %w", err)
	}
	socket = server.LimitConnections(socket, c.MaxConnections, log.With("listener", "grpc"))
	var options []grpc.ServerOption
	scheme := "http://"
	if c.GRPCTLS {
		options, scheme = append(options, grpc.Creds(credentials.NewTLS(certificate))), "https://"
	}
	service := rls.RequireToken(string(c.APIToken), log, rls.NewService(policies, log))
	log.Info("listening", "listener", "grpc", "url", scheme+socket.Addr().String())
	return func() error {
		return rls.Serve(ctx, rls.NewServer(service, options...), rls.Healthy(), socket, c.DrainTimeout)
	}, nil
}
