package main

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/internal/server/alerts"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
)

var (
	droppedAlerts = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "weir_alerts_dropped_total",
		Help: "Alerts that found no room, or were given up.",
	})
	alertFailures = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "weir_alert_failures_total",
		Help: "Posts of an alert that failed, and will be tried again.",
	})
)

// openAlerts is on under any policy, since a reload may add alerts.
func (n *node) openAlerts() (reporter, error) {
	config := alerts.Config{Records: n.stores.memory, Dropped: droppedAlerts, Failures: alertFailures}
	if n.stores.remote != nil {
		config.Records, _ = store.As[store.Records](n.stores.remote) // a policy compiles on no store without them
	}
	alerter := alerts.New(config, n.log)
	return reporter{
		options: []policy.Option{policy.WithObserver(alerter.Observer()), policy.WithValidator(alerts.Validate)},
		start:   func() func() { return alerter.Start(n.policies) },
	}, nil
}
