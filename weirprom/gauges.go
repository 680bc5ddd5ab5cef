package weirprom

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
)

// A reading is one series, taken from a snapshot of type S at each scrape.
type reading[S any] struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(S) float64
}

func gauge[S any](name, help string, value func(S) float64) reading[S] {
	return reading[S]{prometheus.NewDesc(name, help, nil, nil), prometheus.GaugeValue, value}
}

func counter[S any](name, help string, value func(S) float64) reading[S] {
	return reading[S]{prometheus.NewDesc(name, help, nil, nil), prometheus.CounterValue, value}
}

func describe[S any](ch chan<- *prometheus.Desc, readings []reading[S]) {
	for _, r := range readings {
		ch <- r.desc
	}
}

func send[S any](ch chan<- prometheus.Metric, snapshot S, readings []reading[S]) {
	for _, r := range readings {
		ch <- prometheus.MustNewConstMetric(r.desc, r.kind, r.value(snapshot))
	}
}

func scraping[S any](snapshot func() S, readings ...reading[S]) prometheus.Collector {
	return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) { send(ch, snapshot(), readings) })
}

func isNil(err error) float64 {
	if err != nil {
		return 0
	}
	return 1
}

// MemoryStore reports on a memory store: weir_memory_*.
func MemoryStore(store *weir.MemoryStore) prometheus.Collector {
	type stats = weir.MemoryStats
	return scraping(store.Stats,
		gauge("weir_memory_keys", "Keys in the memory store.", func(s stats) float64 { return float64(s.Keys) }),
		gauge("weir_memory_bytes", "Bytes allocated for those keys.", func(s stats) float64 { return float64(s.Bytes) }),
		counter("weir_memory_evictions_total", "Keys dropped at the memory cap while part of their budget was used.",
			func(s stats) float64 { return float64(s.Evictions) }),
		counter("weir_memory_overflows_total", "Requests for whose key there was no room.",
			func(s stats) float64 { return float64(s.Overflows) }),
	)
}

// A FallibleStore is a store that can be down, such as a redisstore.Store.
type FallibleStore interface {
	weir.Store
	// Err returns why the store is down, or nil.
	Err() error
}

// SharedStore reports on this process's use of a shared store: weir_store_* and weir_lease*.
func SharedStore(store FallibleStore) prometheus.Collector {
	type stats = weir.SharedStats
	return scraping(func() stats { return weir.StatsOf(store) },
		gauge("weir_store_up", "Whether the shared store answers.", func(stats) float64 { return isNil(store.Err()) }),
		counter("weir_store_fallbacks_total", "Decisions that the store did not answer, and a failure mode did.",
			func(s stats) float64 { return float64(s.Fallbacks) }),
		gauge("weir_store_owed_keys", "Keys with quota use that is still to be written back after an outage.",
			func(s stats) float64 { return float64(s.Owed) }),
		gauge("weir_leases", "Keys whose budget is being leased.", func(s stats) float64 { return float64(s.Leases) }),
		counter("weir_lease_slices_total", "Slices of budget leased from the store.", func(s stats) float64 { return float64(s.Slices) }),
	)
}

// ReloadStatus is how reloads have gone. A policyfile.Status converts to it.
type ReloadStatus struct {
	Loaded   time.Time
	Reloads  int64
	Failures int64
	Err      error
}

// Reloads reports on the reloads of a policy file: weir_policy_*.
func Reloads(status func() ReloadStatus) prometheus.Collector {
	return scraping(status,
		counter("weir_policy_reloads_total", "Reloads that took effect.", func(s ReloadStatus) float64 { return float64(s.Reloads) }),
		counter("weir_policy_reload_failures_total", "Reloads that were refused.", func(s ReloadStatus) float64 { return float64(s.Failures) }),
		gauge("weir_policy_last_reload_successful", "Whether the last reload took effect.", func(s ReloadStatus) float64 { return isNil(s.Err) }),
		gauge("weir_policy_loaded_timestamp_seconds", "When the policy in force was loaded.",
			func(s ReloadStatus) float64 { return float64(s.Loaded.Unix()) }),
	)
}
