package weirprom_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/weirprom"
)

func TestPlainLimitersAreCountedByOutcome(t *testing.T) {
	m := weirprom.New()
	expired, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	for _, name := range []string{"api", "a\xfe", "a\xff"} { // the last two share a label
		lim, err := weir.New(name, weir.MustLimit("2/hour"), m.Limiter())
		if err != nil {
			t.Fatal(err)
		}
		for _, n := range []int64{1, 1, 1, -1} {
			_, _ = lim.AllowN(t.Context(), "k", n)
		}
		_ = lim.Wait(expired, "k")
	}
	all := series(t, m)
	for labels, want := range map[string]float64{
		"api admitted": 2, "api refused": 1, "api invalid": 1, "api canceled": 1, "a? admitted": 4,
	} {
		if got := all["weir_limiter_decisions_total "+labels]; got != want {
			t.Errorf("%s is %v, want %v", labels, got, want)
		}
	}
}

func ExampleCollector_Limiter() {
	metrics, registry := weirprom.New(), prometheus.NewRegistry()
	registry.MustRegister(metrics)
	lim, _ := weir.New("api", weir.MustLimit("10/s"), metrics.Limiter())
	_, _ = lim.Allow(context.Background(), "user-1")

	families, _ := registry.Gather()
	for _, family := range families {
		if first := family.Metric[0]; family.GetName() == "weir_limiter_decisions_total" {
			fmt.Println(first.Label[0].GetValue(), first.Label[1].GetValue(), first.Counter.GetValue())
		}
	}
	// Output: api admitted 1
}
