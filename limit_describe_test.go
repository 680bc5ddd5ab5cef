package weir_test

import (
	"regexp"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

// A greedy caller who starts at the best moment gets exactly the figures that Describe gives.
// (A burst of 1 whose interval is not whole microseconds can fall short of its "at most".)
func TestDescribedFiguresAreWhatALimiterAdmits(t *testing.T) {
	figures := regexp.MustCompile(`^admits (\d+) at once.*at most (\d+)`)
	for _, text := range []string{
		"3/s", "10/s burst 50", "6/min burst 1", "7/min burst 2", "10/s queue 20", "3/s queue 1", "100/min fixed-window",
		"100/min sliding-window", "1/s sliding-window", "5/hour sliding-log", "20/day", "20/week", "20/month from day 15",
	} {
		t.Run(text, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limit := weir.MustLimit(text)
				lim, err := weir.New("described", limit)
				if err != nil {
					t.Fatal(err)
				}
				span := limit.Period()
				switch _, end := limit.Window(time.Now()); limit.Algorithm() {
				case weir.AlgoFixedWindow, weir.AlgoSlidingWindow:
					time.Sleep(time.Until(end) - time.Microsecond)
				case weir.AlgoCalendar:
					time.Sleep(time.Until(end))
					_, end = limit.Window(time.Now())
					span = time.Until(end)
				case weir.AlgoTokenBucket:
					span += time.Microsecond // both ends count
				default:
				}
				atOnce, inPeriod := 0, 0
				for start := time.Now(); time.Since(start) < span && inPeriod < 1000; {
					d, err := lim.Allow(t.Context(), "k")
					switch {
					case err != nil:
						t.Fatal(err)
					case !d.Allowed:
						time.Sleep(d.RetryAfter)
						continue
					case time.Since(start) == 0:
						atOnce++
					}
					inPeriod++
				}
				said := figures.FindStringSubmatch(limit.Describe())
				if said == nil || said[1] != strconv.Itoa(atOnce) || said[2] != strconv.Itoa(inPeriod) {
					t.Errorf("it %s, but admitted %d at once and %d in the period", limit.Describe(), atOnce, inPeriod)
				}
			})
		})
	}
}
