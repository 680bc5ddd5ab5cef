package alerts

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/rulekey"
	"github.com/weir/weir/policy"
)

// An event is the body of a webhook, and the record of one that is still to be delivered.
type event struct {
	ID        string    `json:"id"`
	Type      string    `json:"type"` // "" in a tombstone
	Timestamp time.Time `json:"timestamp"`
	Text      string    `json:"text"`
	Data      eventData `json:"data"`
}

const eventType = "threshold.reached"

type eventData struct {
	Rule        string    `json:"rule"`
	Key         string    `json:"key"`
	Threshold   float64   `json:"threshold"`
	Used        int64     `json:"used"`
	Limit       int64     `json:"limit"`
	WindowStart time.Time `json:"window_start"`
	WindowEnd   time.Time `json:"window_end"`
}

func newEvent(pol *policy.Policy, s *policy.Standing, threshold float64, now time.Time) *event {
	start, end := windowOf(s, now.UTC())
	key := policyaccess.Of(pol).MaskKey(s.Rule, s.Key)
	// The limit is a part of it, so that a caller who is given more hears of that running out too.
	crossing := fmt.Sprint(s.Rule, " ", start.UnixMicro(), end.UnixMicro(), s.Limit.Capacity(), threshold, " ", s.Key)
	return &event{
		ID:        "alert_" + rulekey.ID(crossing),
		Type:      eventType,
		Timestamp: now.UTC(),
		Text: fmt.Sprintf("%s has reached %v%% under rule %s: %s used of %v, in the window that ends at %s.",
			inert(key), threshold, inert(s.Rule), s.Limit.Amount(s.Used), s.Limit, end.Format(time.DateTime+" MST")),
		Data: eventData{s.Rule, key, threshold, s.Used, s.Limit.Capacity(), start, end},
	}
}

// maxSkew is how far the time of a decision in the store may be from this node's time after it.
const maxSkew = 5 * time.Second

// windowOf returns the window that a standing was counted in. At a window's edge that need not be the one
// which holds now, so it goes by the store's word for when the count ends.
func windowOf(s *policy.Standing, now time.Time) (start, end time.Time) {
	start, end = s.Limit.Window(now)
	if s.Limit.Algorithm() == weir.AlgoSlidingWindow { // its count does not end with its window
		return start, end
	}
	from, to := s.Limit.Window(now.Add(s.ResetAfter - end.Sub(start)/2))
	if now.After(from.Add(-maxSkew)) && now.Before(to.Add(maxSkew)) {
		return from, to
	}
	return start, end
}

var (
	chatMarkup = strings.NewReplacer("`", "'", "<", "‹", ">", "›", "&", "＆", "@", "[at]", ":/", "[:]/")
	domainDot  = regexp.MustCompile(`\.(\pL)`)
)

// inert returns text as a code span, in which no chat finds a mention, a link or markup.
func inert(text string) string {
	return "`" + domainDot.ReplaceAllString(chatMarkup.Replace(text), "[.]$1") + "`"
}
