package weir

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
)

var (
	// zones holds one *time.Location for each name, so that equal limits compare equal.
	zones sync.Map

	zoneNamePattern = regexp.MustCompile(`^[A-Za-z][\w+-]*(/[\w+-]+)*$`)
	zoneWordPattern = regexp.MustCompile(`[a-z]+`)
)

// loadZone finds an IANA zone by its name as given, in title case or in capitals.
func loadZone(name string) (*time.Location, error) {
	lower := strings.ToLower(name)
	switch lower {
	case "", "utc":
		return time.UTC, nil
	case "local", "localtime":
		return nil, fmt.Errorf("the time zone %q differs from host to host; name one, such as Europe/Berlin", name)
	}
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	if zoneNamePattern.MatchString(name) {
		title := zoneWordPattern.ReplaceAllStringFunc(lower, func(word string) string {
			return strings.ToUpper(word[:1]) + word[1:]
		})
		for _, spelling := range []string{name, title, strings.ToUpper(name)} {
			if loaded, err := time.LoadLocation(spelling); err == nil {
				zone, _ := zones.LoadOrStore(spelling, loaded)
				return zone.(*time.Location), nil
			}
		}
	}
	return nil, fmt.Errorf("unknown time zone %q; use an IANA name with its capitals, such as Europe/Berlin or US/Eastern", name)
}
