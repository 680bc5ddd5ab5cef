package redisstore

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/store"
)

// The script replies with its clock, and then an answer for each op. An answer is some sections and
// one byte, the outcome. A Take's sections are its key's value as the script found it: see lua/state.lua.
const (
	bucketTag  = 'B'
	windowTag  = 'W'
	ledgerTag  = 'L'
	marksTag   = 'M'
	summaryTag = 'N' // not stored: what algo.Outline needs to know of a ledger

	// chargedTag starts the whole answer to a group of takes from a bucket that was all admitted.
	// It has the time, and the bucket's end and remainder after the last charge.
	chargedTag  = 'C'
	chargedSize = 25

	// recordTag starts the answer to an op on a record. It has the length of a value, which follows.
	recordTag      = 'R'
	recordHeadSize = 9
)

var sectionSizes = [256]int{bucketTag: 49, windowTag: 65, ledgerTag: 33, marksTag: 41, summaryTag: 25}

const (
	outcomeOK = 1 // or else 0
	// outcomeGroup, plus how many were admitted, is the outcome of a group that took a fast path.
	outcomeGroup = 128
)

var errBadReply = errors.New("redisstore: the script's reply is malformed")

// A section is a tag and then numbers.
type section string

func (s section) number(i int) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(s[1+8*i:][:8]))))
}

func (s section) time(i int) algo.Micros { return algo.Micros(s.number(i)) }

// cutAnswer cuts the next op's answer from a reply. The answer is empty if the reply is malformed.
func cutAnswer(reply string) (answer, rest string) {
	if len(reply) >= chargedSize && reply[0] == chargedTag {
		return reply[:chargedSize], reply[chargedSize:]
	}
	start := 0
	if len(reply) >= recordHeadSize && reply[0] == recordTag {
		start = recordHeadSize + int(max(section(reply).number(0), 0))
	}
	for n := start; n < len(reply); n += sectionSizes[reply[n]] {
		if sectionSizes[reply[n]] == 0 {
			return reply[:n+1], reply[n+1:]
		}
	}
	return "", ""
}

func outcome(answer string) byte { return answer[len(answer)-1] }

// coversGroup reports whether an answer is for all the repeats of an op.
func coversGroup(answer string) bool {
	return answer[0] == chargedTag || outcome(answer) >= outcomeGroup
}

// report sets the result of each of r's ops from its answer.
func (r *request) report(ops []store.Op) {
	answers := r.answers
	if answers[0] == chargedTag {
		reportCharged(&ops[0], section(answers), r.behind)
		return
	}
	if coversGroup(answers) {
		admitted := int(outcome(answers)) - outcomeGroup
		reportTake(&ops[0], answers, r.clock, min(r.ahead, admitted), r.ahead < admitted, true)
		return
	}
	admitted := true
	for i, rest := 0, answers; i < len(ops); i++ {
		var answer string
		answer, rest = cutAnswer(rest)
		admitted = admitted && (outcome(answer) == outcomeOK || ops[i].Verb != store.Take || ops[i].Advisory)
	}
	for i := range ops {
		var answer string
		answer, answers = cutAnswer(answers)
		if op := &ops[i]; op.Verb == store.Take || op.Verb == store.ChargeLate {
			reportTake(op, answer, r.clock, 0, outcome(answer) == outcomeOK, admitted)
		} else {
			op.Result = store.Result{OK: outcome(answer) == outcomeOK}
		}
	}
}

// reportCharged sets an admitted op's result from its bucket, less the charges of the repeats behind it.
func reportCharged(op *store.Op, s section, behind int) {
	l, _ := algo.LimitOf(op.Limit) // encode has checked it
	now, bucket := s.time(0), algo.Bucket{Until: s.time(1), Rem: s.number(2)}
	if behind > 0 {
		theirs := l.Refill(int64(behind) * op.Amount)
		bucket.Until, bucket.Rem = bucket.Until-theirs.Until, bucket.Rem-theirs.Rem
		if bucket.Rem < 0 {
			bucket.Until, bucket.Rem = bucket.Until+1, bucket.Rem+l.Count
		}
	}
	used := bucket.Used(&l, now)
	op.Receipt = store.Receipt{Amount: op.Amount, At: int64(now), Until: int64(bucket.Until), Rem: bucket.Rem}
	op.Result = store.Result{
		OK:         true,
		Used:       used,
		Remaining:  max(l.Capacity-op.Reserve-used, 0),
		ResetAfter: (bucket.Until - now).Duration(),
	}
}

// reportTake repeats the script's Take or ChargeLate on the state that it found, to work out the result.
// The op's repeats were charged the given number of times before it.
func reportTake(op *store.Op, answer string, clock algo.Micros, before int, ok, admitted bool) {
	var limits [2]algo.Limit              // the op's, and the one that a bucket was written under
	limits[0], _ = algo.LimitOf(op.Limit) // encode has checked it
	step := algo.Step{Limit: &limits[0], Op: algo.Op{
		Verb: algo.Verb(op.Verb), Dry: op.Dry, Force: op.Force, Age: op.Age,
		Amount: op.Amount, Most: op.Most, Reserve: op.Reserve, MaxWait: op.MaxWait, Pause: op.Pause,
	}}
	target := step.Limit.Capacity - op.Reserve - op.Amount
	step.Now = decode(&step.State, answer, &limits[0], &limits[1], target, clock)
	if before > 0 {
		step.Adopt(step.Limit, step.Now)
		step.Charge(step.Now, int64(before)*op.Amount, 0, false, false)
	}
	step.Prepare()
	step.Commit(ok && admitted, (*algo.Receipt)(&op.Receipt), (*algo.Result)(&op.Result))
	op.Result.OK = ok // the script has the last word
}

// decode fills state with the section of l's shape and the marks, and returns the step's
// time. other is made to stand for the limit that a bucket was written under.
func decode(state *algo.State, answer string, l, other *algo.Limit, target int64, now algo.Micros) algo.Micros {
	var marksEnd algo.Micros
	shape := l.Kind.Shape()
	for len(answer) > 1 {
		s := section(answer[:sectionSizes[answer[0]]])
		answer = answer[len(s):]
		switch tag := s[0]; {
		case tag == summaryTag:
			state.Ledger, state.Under = algo.Outline(s.number(0), target, s.time(1), s.time(2)), l
			state.Outlined = true
			continue
		case tag == marksTag:
			marksEnd = s.time(1)
			state.Marks = algo.Marks{Paused: s.time(2), Refunded: s.time(3), Epoch: s.number(4)}
		case tag == bucketTag && shape == algo.BucketShape:
			*other = algo.Limit{Kind: l.Kind, Count: s.number(3), Period: s.time(4), Capacity: s.number(5)}
			state.Bucket, state.Under = algo.Bucket{Until: s.time(1), Rem: s.number(2)}, other
		case tag == windowTag && shape == algo.WindowShape:
			tally := algo.Tally{Last: s.time(2), Count: s.number(3), Prev: s.number(4)}
			w := algo.Window{Until: s.time(1), Tally: tally}
			period, grid := s.time(6), s.number(7)
			if period == l.Period && grid == gridOf(l) {
				state.Window, state.Under = w, l
			} else if w.Until > max(now, s.time(0)) {
				otherWindow := algo.OtherWindow{Window: w, Period: period, Slides: grid < 0}
				state.OtherWindows = append(state.OtherWindows, otherWindow)
			}
		}
		now = max(now, s.time(0))
	}
	if marksEnd <= now {
		state.Marks = algo.Marks{}
	}
	return now
}
