// Package weirprom reports a policy's work to Prometheus.
package weirprom

import "sync"

// A Collector counts decisions. It is safe for concurrent use.
type Collector struct {
	requests tally
	rules    sync.Map // name to *tally
}

// New returns a collector that has counted nothing.
func New() *Collector { return new(Collector) }
