package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/gc"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/internal/server/api"
	"github.com/weir/weir/internal/server/dashboard"
	"github.com/weir/weir/internal/server/proxy"
	"github.com/weir/weir/internal/server/rls"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/tlsfile"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirprom"
)

// A node is a running server: its flags, and what its listeners share.
type node struct {
	*serveCommand
	log         *slog.Logger
	stores      *stores
	policies    policy.Provider
	certificate *tls.Config // nil without --tls-cert

	started time.Time
	metrics *weirprom.Collector
	board   *dashboard.Dashboard
	bans    policy.BanRecorder
	historian
}

// A reporter is a part of the server that hears of decisions, and tells somebody else. The zero value is off.
type reporter struct {
	options []policy.Option
	// start is called once the policy is loaded, and stop once the listeners have drained.
	start func() (stop func())
}

func (c *serveCommand) Run() (err error) {
	ctx, stop := untilSignal()
	defer stop()

	gc.SpaceOut()
	log := c.logger()
	slog.SetDefault(log) // for the library's warnings
	stores, err := c.open(state.DefaultDir(c.rules().identity(), c.identity()), log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stores.close(log)) }()
	n := &node{serveCommand: c, log: log, stores: stores, started: time.Now(), metrics: weirprom.New()}
	options := slices.Concat(stores.options, []policy.Option{policy.WithObserver(server.LogRefusals(log))})
	if c.Admin != off {
		shown := &server.ShownKeys{Bans: &n.bans}
		n.board = dashboard.New(dashboard.Config{Metrics: n.metrics, Health: n.health, Shown: shown})
		options = append(options, policy.WithObserver(n.metrics.Observer()), policy.WithObserver(n.board.Observer()))
	}
	var reporters []reporter
	for _, open := range []func() (reporter, error){n.openBans, n.openHistory, n.openAlerts, n.openDecisionLog, n.openTracing} {
		r, err := open()
		if err != nil {
			return err
		}
		reporters, options = append(reporters, r), append(options, r.options...)
	}
	n.policies, err = c.watch(ctx, log, options)
	if err != nil {
		return err
	}
	for _, r := range reporters {
		if r.start != nil {
			defer r.start()()
		}
	}
	if c.Demo {
		stopSample, err := c.startSample()
		if err != nil {
			return err
		}
		defer stopSample()
	}
	if c.TLSCert != "" {
		n.certificate, err = tlsfile.FollowCertificate(c.TLSCert, c.TLSKey, log)
		if err != nil {
			return err
		}
	}
	c.MaxConnections = cmp.Or(c.MaxConnections, c.defaultMaxConnections(n.policies.Current()))
	endpoints, err := n.endpoints(ctx)
	if err != nil {
		return err
	}
	srv, err := server.Listen(ctx, log, endpoints...)
	if err != nil {
		return err
	}
	listeners, running := errgroup.WithContext(ctx)
	if c.GRPC != off {
		serve, err := n.listenGRPC(running)
		if err != nil {
			return err
		}
		listeners.Go(serve)
	}
	if c.Demo {
		c.printDemo(srv.URL("proxy"), srv.URL("admin"))
	}
	listeners.Go(func() error { return srv.Serve(running, c.DrainTimeout) })
	return listeners.Wait()
}

func (c *serveCommand) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

// identity tells a server that runs on --limit from the others on its host, so that it keeps its
// counts when that limit changes. It is "" for a policy, and if a port differs at each start.
func (c *serveCommand) identity() string {
	text := fmt.Sprintf("server %s %s %s %v ", c.Listen, c.API, c.GRPC, c.Upstream)
	if c.Limit == "" || strings.Contains(text, ":0 ") {
		return ""
	}
	return text
}

// rules returns the policy flags, with the demo's limit if they are empty.
func (c *serveCommand) rules() policyFlags {
	flags := c.policyFlags
	flags.further = c.llmRules()
	if c.Demo && c.Policy == "" && c.Limit == "" {
		flags.Limit = fmt.Sprintf("%d/min", demoRequestsPerMinute)
	}
	return flags
}

func (c *serveCommand) defaultMaxConnections(pol *policy.Policy) int {
	listeners := 0
	if c.proxyIsOn(pol) {
		listeners += 2 // its own connections, and the upstream's
	}
	if c.API != off {
		listeners++
	}
	if c.GRPC != off {
		listeners++
	}
	return server.DefaultMaxConnections(listeners)
}

func (n *node) endpoints(ctx context.Context) (endpoints []server.Endpoint, err error) {
	if n.proxyIsOn(n.policies.Current()) {
		config := proxy.Config{
			Upstream: n.Upstream, UpstreamTimeout: n.UpstreamTimeout, HostHeader: n.HostHeader,
			ClientTimeout: n.ClientTimeout, MaxBody: int64(n.MaxBody), Log: n.log,
		}
		n.showHistoryIn(&config)
		if n.UpstreamCA != "" {
			config.UpstreamCAs, err = tlsfile.ReadAuthorities(n.UpstreamCA)
			if err != nil {
				return nil, fmt.Errorf("--upstream-ca: %w", err)
			}
		}
		handler, err := n.proxyHandler(config)
		if err != nil {
			return nil, err
		}
		balancers, err := n.proxyProtocolPeers()
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, server.Endpoint{
			Name: "proxy", Address: string(n.Listen), Handler: n.traced("proxy", handler), ProxyProtocolFrom: balancers,
			TLS: n.certificate, ClientTimeout: n.ClientTimeout, MaxConnections: n.MaxConnections, Streams: true,
		})
	} else if err := n.validateWithoutProxy(); err != nil {
		return nil, err
	}
	if n.API != off {
		endpoints = append(endpoints, server.Endpoint{
			Name: "api", Address: string(n.API), TLS: n.certificateIf(n.APITLS),
			Handler:       n.traced("api", api.New(n.policies, string(n.APIToken), int64(n.MaxBody), n.stores.health, n.log)),
			ClientTimeout: n.ClientTimeout, MaxConnections: n.MaxConnections,
		})
	}
	if n.Admin != off {
		endpoints = append(endpoints, n.adminEndpoint(ctx))
	}
	return endpoints, nil
}

// listenGRPC binds --grpc, and returns what serves it until ctx ends.
func (n *node) listenGRPC(ctx context.Context) (serve func() error, err error) {
	endpoint := rls.Endpoint{Address: string(n.GRPC), MaxConnections: n.MaxConnections, TLS: n.certificateIf(n.GRPCTLS)}
	listener, err := rls.Listen(ctx, endpoint, n.log)
	if err != nil {
		return nil, err
	}
	service := rls.NewService(n.policies, n.log).RequireToken(string(n.APIToken))
	return func() error { return listener.Serve(ctx, service, rls.Healthy(), n.DrainTimeout) }, nil
}

// certificateIf returns the certificate for a listener whose flag asks for TLS, and otherwise nil.
func (n *node) certificateIf(asked bool) *tls.Config {
	if !asked {
		return nil
	}
	return n.certificate
}
