package algo

import "time"

func (l *Limit) calendarWindow(now Micros) (start, end Micros) {
	local := time.UnixMicro(int64(now)).In(l.Zone)
	step := 0
	start, end = l.boundary(local, 0), l.boundary(local, 1)
	for now < start { // before this month's billing day
		step--
		start, end = l.boundary(local, step), start
	}
	for now >= end { // the clocks were turned back across midnight
		step++
		start, end = end, l.boundary(local, step+1)
	}
	return start, end
}

// boundary returns the start of the period that begins step periods after the
// one that begins in local's day, week or month.
func (l *Limit) boundary(local time.Time, step int) Micros {
	year, month, day := local.Date()
	switch l.Period {
	case Day:
		day += step
	case Week:
		sinceMonday := (int(local.Weekday()) + 6) % 7
		day += 7*step - sinceMonday
	default:
		month += time.Month(step)
		lastDay := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
		day = min(int(l.FirstDay), lastDay)
	}
	return firstInstant(year, month, day, l.Zone)
}

// firstInstant returns when a date begins. Some zones change their clocks at
// midnight, so that 00:00 is skipped or comes twice.
func firstInstant(year int, month time.Month, day int, zone *time.Location) Micros {
	midnight := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix()
	guess := time.Date(year, month, day, 0, 0, 0, 0, zone)
	first := guess.Unix()
	since, till := guess.ZoneBounds()
	if _, offset := guess.Zone(); first+int64(offset) < midnight {
		first = till.Unix()
	} else if !since.IsZero() {
		if _, before := since.Add(-time.Second).Zone(); midnight-int64(before) < since.Unix() {
			first = midnight - int64(before)
		} else if first+int64(offset) > midnight {
			first = since.Unix()
		}
	}
	return Micros(first) * 1e6
}
