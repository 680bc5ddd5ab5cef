package redisstore_test

import (
	"errors"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/shared"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/redisstore"
	"github.com/weir/weir/store"
)

func TestAnOperatorsCallsWhileRedisFails(t *testing.T) {
	t.Parallel()
	redis, network := redistest.Start(t), redistest.NewNetwork(t, 0, 0)
	s, err := redisstore.Open(network.URL(redis))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	l, err := weir.New("api", weir.MustLimit("1/day"), weir.WithStore(s), weir.WithTimeout(200*time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	fits := func() bool {
		d, err := l.Peek(t.Context(), "ada")
		return err == nil && d.Allowed
	}
	if _, err := l.Allow(t.Context(), "ada"); err != nil {
		t.Fatal(err)
	}
	network.SetRoundTrip(260 * time.Millisecond) // the call is in time, and its reply is late
	err = l.Reset(t.Context(), "ada")
	t.Logf("the reset gave %v", err)
	network.SetRoundTrip(0)
	if ran := fits(); err == nil && !ran || errors.Is(err, store.ErrNotApplied) && ran {
		t.Errorf("the reset gave %v, and took effect: %v", err, ran)
	}
	redis.Kill()
	fits()
	if stats := shared.StatsOf(s); stats.Decisions != 1 || stats.Fallbacks != 0 {
		t.Errorf("peeks were counted: %+v", stats)
	}
}
