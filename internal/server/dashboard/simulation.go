package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/server"
)

// A simulation's times are in milliseconds from its start.
const (
	simulatedPeriod = 10_000
	simulatedSpan   = 4 * simulatedPeriod
	simulatedFrame  = 100
	maxCount        = 20
	maxArrivals     = 400

	neverPassed = -1
)

// compared has a limit for each algorithm, as a format that takes the count.
var compared = []string{
	"%[1]d/10s burst %[1]d", "%[1]d/10s queue %[1]d",
	"%d/10s fixed-window", "%d/10s sliding-window", "%d/10s sliding-log",
}

// A run is what one algorithm made of the arrivals.
type run struct {
	Algorithm string  `json:"algorithm"`
	Limit     string  `json:"limit"`
	Capacity  int64   `json:"capacity"`
	Passed    []int   `json:"passed"` // when each arrival went ahead, or neverPassed
	Used      []int64 `json:"used"`   // at each frame
	// Peak is the most that went ahead within one period before the span's end, first from PeakFrom.
	Peak     int `json:"peak"`
	PeakFrom int `json:"peak_from"`
}

// serveSimulation answers /simulation?count=10&at=0&at=250, with an "at" for each arrival.
func serveSimulation(w http.ResponseWriter, r *http.Request) {
	count, arrivals, err := parseSimulation(r.URL.Query())
	if err != nil {
		server.WriteProblem(w, http.StatusBadRequest, err.Error())
		return
	}
	runs := make([]run, len(compared))
	for i, format := range compared {
		runs[i], err = simulate(r.Context(), weir.MustLimit(fmt.Sprintf(format, count)), arrivals)
		if err != nil {
			server.WriteProblem(w, http.StatusInternalServerError, err.Error())
			return
		}
	}
	server.WriteJSON(w, struct {
		Arrivals []int `json:"arrivals"`
		Runs     []run `json:"runs"`
	}{arrivals, runs})
}

func parseSimulation(query url.Values) (count int, arrivals []int, err error) {
	count, err = strconv.Atoi(query.Get("count"))
	if err != nil || count < 1 || count > maxCount {
		return 0, nil, fmt.Errorf("count must be a whole number from 1 to %d", maxCount)
	}
	if len(query["at"]) > maxArrivals {
		return 0, nil, fmt.Errorf("a pattern may have at most %d requests", maxArrivals)
	}
	for _, text := range query["at"] {
		at, err := strconv.Atoi(text)
		if err != nil || at < 0 || at >= simulatedSpan {
			return 0, nil, fmt.Errorf("at must be a whole number of milliseconds from 0 to %d", simulatedSpan-1)
		}
		arrivals = append(arrivals, at)
	}
	slices.Sort(arrivals)
	return count, arrivals, nil
}

// simulate puts the arrivals to a limiter whose clock it controls.
func simulate(ctx context.Context, limit weir.Limit, arrivals []int) (run, error) {
	const start = 1_800_000_000_000 // a multiple of the period, so that a window begins here
	var now int
	store := weir.NewMemoryStore(weir.WithClock(func() time.Time { return time.UnixMilli(start + int64(now)) }))
	limiter, err := weir.New("simulation", limit, weir.WithStore(store))
	if err != nil {
		return run{}, err
	}
	var batch weir.Batch
	ask := func(at int, verb func(context.Context) error) error {
		now = at
		batch.Reset()
		batch.Add(limiter.Check("caller", 1))
		return verb(ctx)
	}

	r := run{Algorithm: limit.Algorithm().String(), Limit: limit.String(), Capacity: limit.Capacity()}
	for frame := 0; frame <= simulatedSpan; frame += simulatedFrame {
		for ; len(arrivals) > 0 && arrivals[0] <= frame; arrivals = arrivals[1:] {
			if err := ask(arrivals[0], batch.Take); err != nil {
				return run{}, err
			}
			passed := neverPassed
			if batch.Allowed() {
				passed = now + int(batch.Delay().Milliseconds())
			}
			r.Passed = append(r.Passed, passed)
		}
		if err := ask(frame, batch.Peek); err != nil {
			return run{}, err
		}
		r.Used = append(r.Used, batch.Result(0).Used)
	}
	r.Peak, r.PeakFrom = busiestPeriod(r.Passed)
	return r, nil
}

func busiestPeriod(passed []int) (most, from int) {
	times := slices.DeleteFunc(slices.Clone(passed), func(at int) bool { return at == neverPassed || at >= simulatedSpan })
	for i, first := range times {
		if end, _ := slices.BinarySearch(times, first+simulatedPeriod); end-i > most {
			most, from = end-i, first
		}
	}
	return most, from
}
