package algo

import (
	"testing"
	"time"
	_ "time/tzdata"
)

// These zones have skipped midnight, had it twice, moved by half an hour, and skipped a whole date.
func TestDayRunsFromTheFirstInstantOfOneDateToThatOfTheNext(t *testing.T) {
	for _, name := range []string{"America/Havana", "America/Santiago", "America/Sao_Paulo", "Asia/Beirut", "Australia/Lord_Howe", "Pacific/Apia"} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		l := Limit{Kind: Calendar, Period: Day, Zone: zone}
		for _, year := range []int{2011, 2027} {
			var latestDate string
			var began Micros
			for at := time.Date(year, 1, 1, 0, 0, 0, 0, zone); at.Year() <= year; at = at.Add(30 * time.Minute) {
				now := Micros(at.UnixMicro())
				if date := at.Format(time.DateOnly); date > latestDate {
					if _, end := l.Window(now - 1); end != now {
						t.Fatalf("%s: the day before %v ends %v later", name, at, (end - now).Duration())
					}
					latestDate, began = date, now
				}
				if start, end := l.Window(now); start != began || end <= now {
					t.Fatalf("%s: %v is in the day from %v to %v", name, at, time.UnixMicro(int64(start)).In(zone), time.UnixMicro(int64(end)).In(zone))
				}
			}
		}
	}
}
