package shed

import (
	"math"
	"time"
)

const (
	firstLimit    = 32
	easeReadings  = 2  // with no wait, after which a queue may be a mere burst
	startReadings = 24 // that find room end the start: enough for slow calls to show

	// The limit, as a multiple of the calls in flight that are at work rather than waiting.
	calmGain     = 2.0
	burstGain    = 4.0 // while calls wait, and more in flight add no latency
	overloadGain = 1.3
	climbGain    = 1.6 // in overload, while more calls add no latency
	probeGain    = 0.7

	probeEvery   = 24          // readings
	baseDoubling = time.Minute // the fastest that base rises without a probe
)

// A learner finds the concurrency limit.
//
// By Little's law, throughput times the latency without queueing is the number of calls that the
// service is really working on; the limit is a little more. Latency alone cannot tell a queue from
// slower work, so in overload the learner probes: it lowers the limit until throughput falls.
// The queue is then gone, and the latency that remains is the service's own.
// It lowers the limit only while calls are being shed anyway.
type learner struct {
	limit  int
	base   time.Duration // mean latency without queueing; 0 until the first reading
	window window

	last       reading // in a probe, the last that still had a queue
	readings   int
	atEase     int           // readings in which no call waited
	starting   int           // readings left of the start, in which the limit doubles until a queue shows
	first      time.Duration // the first typical latency
	flat       int           // readings in a row, in overload, that showed no queue
	untilProbe int
	probed     float64 // the throughput at the last probe
	probing    bool
}

// longestHold is how long a call keeps its place if it neither answers nor ends, as a long poll does not.
func (l *learner) longestHold() time.Duration {
	if l.readings == 0 {
		return 30 * time.Second
	}
	return max(time.Second, 20*l.base, 20*l.last.latency)
}

func (l *learner) restart(now time.Time, skip int) { l.window = window{start: now, skip: skip} }

// observe learns from a call's latency.
func (l *learner) observe(now time.Time, latency time.Duration, inFlight int, shedding bool) {
	r, ok := l.window.add(now, latency, l.readings == 0 || l.starting > 0 && l.window.full && int(l.window.n) >= l.limit)
	if !ok {
		return
	}
	if l.readings++; l.readings == 1 {
		l.base, l.first, l.starting = r.latency, r.typical, startReadings
	}
	if !r.full {
		l.atEase++
	}
	if shedding || r.typical > 2*l.first {
		l.starting = 0
	}
	wasProbing := l.probing
	switch {
	case l.probing:
		l.readProbe(r)
	case shedding:
		l.readOverload(r)
	case l.starting > 0:
		l.readStart(r)
	default:
		l.readCalm(r, now.Sub(l.window.start))
	}
	skip := 0
	if l.probing || wasProbing {
		skip = max(inFlight, l.limit)
	}
	l.restart(now, skip)
}

// readStart takes latency as it comes, since the first calls to end are the fast ones.
func (l *learner) readStart(r reading) {
	l.base, l.last = max(l.base, r.latency), r
	if !r.full {
		l.starting--
	} else if l.readings > 1 {
		l.limit *= 2
	}
	l.limit = max(l.limit, min(l.places(calmGain, r), 2*l.limit))
}

// usual is the latency that waiting is measured against.
func (l *learner) usual() time.Duration { return min(max(l.base, l.last.latency), 3*l.base) }

// capacity estimates how many calls a second the limit lets through.
func (l *learner) capacity() float64 {
	return float64(l.limit) / max(l.last.latency.Seconds(), overloadGain*l.base.Seconds())
}

func (l *learner) readCalm(r reading, elapsed time.Duration) {
	gain := calmGain
	if r.full && r.latency < l.base*5/4 && r.inFlight() > 0.75*float64(l.limit) {
		gain = burstGain
	}
	switch {
	case r.latency < l.base:
		l.base -= (l.base - r.latency) / 4
	case r.full:
	default: // slowly, so that a growing queue does not pass for the service's nature
		l.base += time.Duration(min(float64(r.latency-l.base)/4, float64(l.base)*float64(elapsed)/float64(baseDoubling)))
	}
	l.last, l.flat, l.untilProbe = r, 0, 0
	l.limit = max(l.limit, l.places(gain, r))
}

func (l *learner) readOverload(r reading) {
	l.last = r
	l.untilProbe--
	ratio := float64(r.latency) / float64(l.base)
	if ratio > 0.75 && ratio < 1.1 {
		gain := overloadGain
		if l.flat++; l.flat > 2 {
			gain = climbGain
		}
		l.limit = max(l.limit, l.places(gain, r))
		return
	}
	l.flat = 0
	if l.untilProbe > 0 && ratio > 1 && ratio < 1.8 && r.throughput < 1.4*l.probed {
		l.limit = l.places(overloadGain, r)
		return
	}
	l.probing = true
	l.limit = max(1, l.limit/4, min(int(math.Round(probeGain*r.throughput*l.base.Seconds())), l.limit*2/3))
}

func (l *learner) readProbe(r reading) {
	if l.limit > 1 && r.full && r.throughput > 0.87*l.last.throughput {
		l.last = r
		l.limit = max(1, l.limit*6/10)
		return
	}
	if ratio := float64(r.latency) / float64(l.base); ratio > 0.8 && ratio < 1.25 {
		l.base = (l.base + r.latency) / 2 // the same again, but for noise
	} else {
		l.base = r.latency
	}
	l.probing, l.untilProbe, l.probed = false, probeEvery, l.last.throughput
	l.limit = max(l.limit, l.places(overloadGain, l.last))
}

// places returns gain times the calls that were at work. It is at least 2, so that throughput can show a rise.
func (l *learner) places(gain float64, r reading) int {
	return max(2, int(math.Ceil(gain*r.throughput*min(l.base, r.latency).Seconds())))
}
