package roundup

import (
	"testing"
	"time"
)

func TestWaitsReadAsPeopleSayThem(t *testing.T) {
	for text, want := range map[string]string{
		"0s": "0 s", "1ms": "1 s", "59.5s": "1 min", "14m59s": "14 min 59 s", "1h4m1s": "1 h 5 min",
		"23h59m30s": "1 day", "50h1m": "2 days 3 h", "703h56m18s": "29 days",
	} {
		if d, _ := time.ParseDuration(text); Words(d) != want {
			t.Errorf("%s reads %q, want %q", text, Words(d), want)
		}
	}
}
