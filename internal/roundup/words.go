package roundup

import (
	"fmt"
	"strings"
	"time"
)

// Words returns a length of time as people say it: "45 s", "1 h 5 min", "2 days 3 h" or "29 days".
// Under a week it is rounded up, and from then on to the nearest day.
func Words(d time.Duration) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	s := Seconds(d)
	switch {
	case s >= 7*day:
		s = (s + day/2) / day * day
	case s > day:
		s = (s + hour - 1) / hour * hour
	case s > hour:
		s = (s + minute - 1) / minute * minute
	}
	var words []string
	for _, part := range []struct {
		n    int64
		unit string
	}{{s / day, "days"}, {s % day / hour, "h"}, {s % hour / minute, "min"}, {s % minute, "s"}} {
		switch {
		case part.n == 1 && part.unit == "days":
			words = append(words, "1 day")
		case part.n > 0 || s == 0 && part.unit == "s":
			words = append(words, fmt.Sprint(part.n, " ", part.unit))
		}
	}
	return strings.Join(words, " ")
}
