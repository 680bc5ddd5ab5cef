package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/internal/server/admin"
	"github.com/weir/weir/internal/server/dashboard"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
	"github.com/weir/weir/weirprom"
)

func (c *serveCommand) validateAdmin() error {
	switch {
	case c.Admin.isPublic() && c.AdminToken == "" && !c.NoAuth:
		return fmt.Errorf("other hosts could lift any limit through --admin %s; "+
			"set WEIR_ADMIN_TOKEN (--admin-token), or pass --no-auth", c.Admin)
	case c.MetricsToken != "" && (c.AdminToken == "" || c.AdminToken == c.MetricsToken):
		return errors.New("--metrics-token needs an --admin-token that differs from it, or it would open more than /metrics")
	case c.AdminTLS && (c.TLSCert == "" || c.Admin == off):
		return errors.New("--admin-tls needs --admin, --tls-cert and --tls-key")
	}
	for _, host := range c.AdminHosts {
		if strings.ContainsAny(host, "/*") {
			return fmt.Errorf("--admin-hosts takes whole host names, such as weir.example.com, not %q", host)
		}
	}
	return nil
}

// openBans lists this node's bans for the operators of any node, even if it has no admin listener itself.
func (n *node) openBans() (reporter, error) {
	stop := func() {
		if err := n.bans.Flush(); err != nil {
			n.log.Warn("the latest bans are in force, but are not listed", "error", err)
		}
	}
	return reporter{[]policy.Option{policy.WithObserver(n.bans.Observer())}, func() func() { return stop }}, nil
}

// adminEndpoint returns the admin listener, which reports a drain once ctx ends.
func (n *node) adminEndpoint(ctx context.Context) server.Endpoint {
	n.board.Policy = n.policies // only now, since a policy is built with its observers
	go n.board.Run(ctx)
	return server.Endpoint{
		Name: "admin", Address: string(n.Admin), TLS: n.certificateIf(n.AdminTLS),
		ClientTimeout: n.ClientTimeout, Last: true,
		Handler: admin.New(admin.Config{
			Token: string(n.AdminToken), MetricsToken: string(n.MetricsToken),
			Hosts:   append([]string{string(n.Admin)}, n.AdminHosts...),
			Metrics: n.metricsHandler(), API: n.withHistory(admin.NewAPI(n.policies, n.board.Shown, n.log)), Dashboard: n.board,
			Draining: ctx.Done(), StoreHealth: n.stores.health,
		}),
	}
}

func (n *node) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		n.metrics.Follow(n.policies), weirprom.MemoryStore(n.stores.memory), weirprom.Reloads(n.reloads),
		droppedAlerts, alertFailures, droppedDecisions,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	if n.stores.remote != nil {
		registry.MustRegister(weirprom.SharedStore(n.stores.remote))
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func (n *node) reloads() weirprom.ReloadStatus {
	if watcher, ok := n.policies.(*policyfile.Watcher); ok {
		return weirprom.ReloadStatus(watcher.Status())
	}
	return weirprom.ReloadStatus{Loaded: n.started}
}

func (n *node) health() dashboard.Health {
	memory, reloads := n.stores.memory.Stats(), n.reloads()
	h := dashboard.Health{
		Store: n.stores.kind(), Keys: memory.Keys, Evictions: memory.Evictions,
		Loaded: reloads.Loaded, ReloadError: errorText(reloads.Err),
	}
	if n.stores.remote != nil {
		h.SetShared(n.stores.remote)
	}
	return h
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
