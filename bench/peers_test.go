package main

import (
	"testing"
	"time"
)

func TestEveryLibraryEnforcesTheSameLimit(t *testing.T) {
	const count = 5
	ours := []library{weirBucket, weirFixed, slidingLog(false), concurrency(false), {"AllowAll", openAllowAll}}
	for _, lib := range append(ours, peers...) {
		allow, err := lib.open(count, year)
		if err != nil {
			t.Fatalf("%s: %v", lib.name, err)
		}
		for _, key := range []string{newKey(0), newKey(1)} {
			for i := range 2 * count {
				if ok, err := allow(key); err != nil || ok != (i < count) {
					t.Errorf("%s: request %d of %s: got %v, %v", lib.name, i+1, key, ok, err)
				}
			}
		}
	}
}

func TestWrongAnswersAreNotTimed(t *testing.T) {
	lax := library{"lax", func(int, time.Duration) (allowFunc, error) {
		return func(string) (bool, error) { return true, nil }, nil
	}}
	field, err := scenario{keys: 10, admitted: false}.enter([]library{lax})
	if err != nil {
		t.Fatal(err)
	}
	h := &harness{round: time.Millisecond, rounds: 1}
	if _, err := h.race(load{cpus: 1, workers: 1}, field...); err == nil {
		t.Error("a limiter that admits everything was timed as refusing")
	}
}
