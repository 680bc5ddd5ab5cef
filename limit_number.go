package weir

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/weir/weir/internal/algo"
)

var (
	numberPattern      = regexp.MustCompile(`^(\d+(_\d+)*|[1-9]\d{0,2}(,\d{3})+|\d*\.\d+)$`)
	dottedGroupPattern = regexp.MustCompile(`^[1-9]\d{0,2}(\.\d{3})+$`)
	periodPartPattern  = regexp.MustCompile(`^ ?(-?[\d.][\d.,_]*)? ?(\pL+)`)

	digitSeparators = strings.NewReplacer("_", "", ",", "")
	countSuffixes   = map[string]int64{"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9, "T": 1e12}
)

// parseNumber reads a decimal exactly. Commas may only part thousands.
func parseNumber(text string) (*big.Rat, error) {
	switch {
	case numberPattern.MatchString(text):
		// Reading it as a decimal fraction keeps a leading 0 from meaning octal.
		whole, fraction, _ := strings.Cut(digitSeparators.Replace(text), ".")
		if n, ok := new(big.Rat).SetString(whole + "." + fraction + "0"); ok {
			return n, nil
		}
	case strings.HasPrefix(text, "-"):
		return nil, fmt.Errorf(`%q is negative; for no limit write "unlimited"`, text)
	case strings.Contains(text, ","):
		return nil, fmt.Errorf("the comma in %q is ambiguous; a comma may only part thousands (1,500), and a fraction takes a point (1.5k)", text)
	}
	return nil, fmt.Errorf("%q is not a number such as 100, 1_000, 1.5k or 2M", text)
}

// parseCount reads a whole number from 0 to maxLimitCount, with an optional suffix.
func parseCount(text string) (int64, error) {
	digits, scale := text, int64(1)
	if head, last := text[:len(text)-1], text[len(text)-1:]; numberPattern.MatchString(head) {
		if last == "m" {
			return 0, fmt.Errorf(`the "m" in %q could be milli or million; for million write %sM`, text, head)
		}
		if s, ok := countSuffixes[last]; ok {
			digits, scale = head, s
		}
	}
	if dottedGroupPattern.MatchString(text) {
		return 0, fmt.Errorf("the point in %q could part thousands or start a fraction; for thousands write %s",
			text, strings.ReplaceAll(text, ".", ""))
	}
	n, err := parseNumber(digits)
	if err != nil {
		return 0, err
	}
	switch n.Mul(n, big.NewRat(scale, 1)); {
	case n.Cmp(big.NewRat(maxLimitCount, 1)) > 0:
		return 0, fmt.Errorf(`%s is above the largest count, 10^12; for no limit write "unlimited"`, text)
	case !n.IsInt():
		return 0, &fractionError{text, n}
	}
	return n.Num().Int64(), nil
}

// fractionError is a count that is not whole.
type fractionError struct {
	text  string
	value *big.Rat
}

func (e *fractionError) Error() string { return e.text + " is not a whole number" }

// withRate adds the same rate in whole numbers, if that is a valid one.
func (e *fractionError) withRate(period algo.Micros) error {
	count, stretch := e.value.Num(), e.value.Denom()
	if count.Cmp(big.NewInt(maxLimitCount)) > 0 || stretch.Cmp(big.NewInt(int64(algo.Span(maxPeriod)/period))) > 0 {
		return e
	}
	return fmt.Errorf("%w; for that rate write %v/%s", e, count, formatPeriod(period*algo.Micros(stretch.Int64())))
}

// writtenPeriod is a period, and whether it was written as one day, week or month.
type writtenPeriod struct {
	span     algo.Micros
	calendar bool
}

// cutPeriod reads the period that text starts with: "min", "15 min", "1.5h" or "1h30m".
func cutPeriod(text string) (period writtenPeriod, rest string, err error) {
	total, rest := new(big.Rat), text
	var previous algo.Micros
	for {
		m := periodPartPattern.FindStringSubmatch(rest)
		if m == nil || previous != 0 && m[1] == "" {
			break
		}
		n, unit, err := parsePeriodPart(m[1], m[2], previous)
		if err != nil {
			return period, "", err
		}
		period.calendar = previous == 0 && n.Cmp(big.NewRat(1, 1)) == 0 &&
			(unit == algo.Day || unit == algo.Week || unit == algo.Month)
		total.Add(total, n.Mul(n, big.NewRat(int64(unit), 1)))
		previous, rest = unit, rest[len(m[0]):]
	}
	switch {
	case previous == 0:
		return period, "", fmt.Errorf(`the period %q has no unit; write it like "s", "15min" or "1h30m"`, text)
	case total.Cmp(big.NewRat(minPeriod.Microseconds(), 1)) < 0 || total.Cmp(big.NewRat(maxPeriod.Microseconds(), 1)) > 0:
		return period, "", errPeriodRange
	case !total.IsInt():
		return period, "", errPeriodFraction
	}
	period.span = algo.Micros(total.Num().Int64())
	return period, rest, nil
}

// parsePeriodPart reads one number and its unit, which must be below the previous unit, if any.
func parsePeriodPart(number, word string, previous algo.Micros) (*big.Rat, algo.Micros, error) {
	unit := periodUnit(word)
	switch {
	case word == "M" && previous == 0:
		return nil, 0, fmt.Errorf(`"M" could be minute or month; write "%[1]smin" or "%[1]smonth"`, number)
	case unit == 0:
		return nil, 0, fmt.Errorf("unknown unit of time %q; use ms, s, min, hour, day, week, month or year", word)
	case previous != 0 && unit >= previous:
		return nil, 0, fmt.Errorf(`%q follows a unit that is no larger; write a period like "1h30m"`, number+word)
	case strings.HasPrefix(number, "-"):
		return nil, 0, errPeriodRange
	case number == "":
		number = "1"
	}
	n, err := parseNumber(number)
	return n, unit, err
}

// periodUnit returns the length of a unit of time, or 0 for any other word.
func periodUnit(word string) algo.Micros {
	switch strings.ToLower(word) {
	case "us", "µs", "μs", "microsecond", "microseconds":
		return 1
	case "ms", "msec", "millisecond", "milliseconds":
		return 1e3
	case "s", "sec", "secs", "second", "seconds":
		return 1e6
	case "m", "min", "mins", "minute", "minutes":
		return 60e6
	case "h", "hr", "hrs", "hour", "hours":
		return 3600e6
	case "d", "day", "days":
		return algo.Day
	case "w", "wk", "week", "weeks":
		return algo.Week
	case "mo", "month", "months":
		return algo.Month
	case "y", "yr", "year", "years":
		return 365 * algo.Day
	}
	return 0
}
