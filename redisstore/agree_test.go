package redisstore_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/store"
)

var seeds = flag.Int("seeds", 150, "how many histories Go and Lua must agree on")

// rareSeeds are histories with cases that few others have: three zones on one key, and a charge older than 1970.
var rareSeeds = []uint64{1800, 4555}

// upTo returns a number from 1 to most whose size, not its value, is spread evenly.
func upTo(random *rand.Rand, most int64) int64 {
	if random.IntN(12) == 0 {
		return most
	}
	return min(int64(math.Pow(float64(most)+1, random.Float64())), most)
}

func randomLimit(random *rand.Rand, kind int, small bool) weir.Limit {
	for {
		count, size := upTo(random, 1e12), upTo(random, 1e12)
		period := time.Duration(999+upTo(random, 400*24*3600e6-999)) * time.Microsecond
		if small {
			count, size, period = upTo(random, 20), upTo(random, 20), time.Duration(upTo(random, 5))*time.Second
		}
		zone := []string{"", "America/New_York", "America/Santiago"}[random.IntN(3)]
		makers := []func() (weir.Limit, error){
			func() (weir.Limit, error) { return weir.TokenBucket(count, period, size) },
			func() (weir.Limit, error) { return weir.LeakyBucket(count, period, size-1) },
			func() (weir.Limit, error) { return weir.FixedWindow(count, period) },
			func() (weir.Limit, error) { return weir.SlidingWindow(count, period) },
			func() (weir.Limit, error) { return weir.Daily(count, zone) },
			func() (weir.Limit, error) { return weir.Monthly(count, zone, 1+random.IntN(31)) },
			func() (weir.Limit, error) { return weir.SlidingLog(count, period) },
			func() (weir.Limit, error) { return weir.Concurrent(count) },
		}
		if limit, err := makers[kind%len(makers)](); err == nil {
			return limit
		}
	}
}

// A history makes random ops on three names, whose limits change now and then, and change back.
type history struct {
	*rand.Rand
	small   bool
	limits  [3]weir.Limit
	earlier [3][]weir.Limit
	kinds   [3]int
	charges []store.Op
}

func (h *history) oneIn(n int) bool { return h.IntN(n) == 0 }

func (h *history) take(name int) store.Op {
	if h.limits[name].IsZero() || h.oneIn(15) {
		h.kinds[name] += h.IntN(3) / 2 * h.IntN(8)
		h.limits[name] = randomLimit(h.Rand, h.kinds[name], h.small)
		h.earlier[name] = append(h.earlier[name], h.limits[name])
	} else if h.oneIn(6) {
		h.limits[name] = h.earlier[name][h.IntN(len(h.earlier[name]))]
	}
	l := h.limits[name]
	op := store.Op{Name: fmt.Sprint(name), Key: "key", Limit: l.Numbers(), Amount: upTo(h.Rand, l.Capacity()+1) - h.Int64N(2)}
	op.Dry, op.Force, op.Advisory = h.oneIn(8), h.oneIn(12), h.oneIn(8)
	span := func() time.Duration { return time.Duration(upTo(h.Rand, int64(l.RefillTime()))) }
	if h.oneIn(5) {
		op.Most = upTo(h.Rand, l.Capacity())
	}
	if h.oneIn(6) {
		op.Reserve = upTo(h.Rand, l.Capacity()) - 1
	}
	if h.oneIn(2) {
		op.MaxWait = span()
	}
	if h.oneIn(12) {
		op.Pause = span()
	}
	if l.Algorithm() == weir.AlgoConcurrent {
		op.Receipt.ID = 1 + h.Int64N(1<<52)
	}
	if h.oneIn(4) {
		op.Verb, op.Force = store.ChargeLate, h.oneIn(2)
		op.Age = []time.Duration{0, span(), 2 * span(), time.Duration(h.Int64N(int64(l.RefillTime())))}[h.IntN(4)]
	}
	return op
}

func (h *history) next() []store.Op {
	switch {
	case h.oneIn(30):
		op := h.take(h.IntN(3))
		op.Verb = []store.Verb{store.Pause, store.Reset}[h.IntN(2)]
		return []store.Op{op}
	case len(h.charges) > 0 && h.oneIn(3):
		op := h.charges[len(h.charges)-int(upTo(h.Rand, int64(len(h.charges))))]
		op.Verb = []store.Verb{store.Refund, store.Refund, store.Surcharge, store.Withdraw, store.Renew}[h.IntN(5)]
		op.Amount = upTo(h.Rand, op.Receipt.Amount)
		return []store.Op{op}
	}
	var ops []store.Op
	for _, name := range h.Perm(3)[:1+h.IntN(2)*h.IntN(3)] {
		ops = append(ops, h.take(name))
	}
	return ops
}

// The script and the Go algorithms are two writings of one step. After each op, a peek
// shows what the script really stored, since Go works out the op's own numbers.
func TestGoAndLuaAgree(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	for seed := range max(uint64(*seeds), slices.Max(rareSeeds)+1) {
		if seed >= uint64(*seeds) && !slices.Contains(rareSeeds, seed) {
			continue
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			h := history{Rand: rand.New(rand.NewPCG(seed, 0)), small: seed%2 == 0}
			h.kinds = [3]int{int(seed / 2), int(seed / 2), h.IntN(8)}
			now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(h.Int64N(365*24*3600e6)) * time.Microsecond)
			clock := func() time.Time { return now }
			memory, redis := weir.NewMemoryStore(weir.WithClock(clock)), openAt(t, url, clock)
			var log strings.Builder
			both := func(want []store.Op) {
				got := slices.Clone(want)
				if err := redis.Apply(t.Context(), got); err != nil {
					t.Fatal(err)
				}
				_ = memory.Apply(t.Context(), want)
				for i, op := range want {
					fmt.Fprintf(&log, "%d %d/%d %s %v: verb %d, %d to %d leaving %d, wait %v, pause %v, age %v, dry %v, force %v, advisory %v: %+v %+v\n",
						now.UnixMicro(), i+1, len(want), op.Name, op.Limit, op.Verb, op.Amount, op.Most, op.Reserve, op.MaxWait, op.Pause, op.Age,
						op.Dry, op.Force, op.Advisory, op.Result, op.Receipt)
					if got[i].Result != op.Result || got[i].Receipt != op.Receipt {
						t.Fatalf("in the last step Redis gave %+v %+v\n%s", got[i].Result, got[i].Receipt, log.String())
					}
				}
			}
			for range 100 {
				ops := h.next()
				both(ops)
				for _, op := range ops {
					if (op.Verb == store.Take || op.Verb == store.ChargeLate) && op.Receipt.Amount > 0 {
						h.charges = append(h.charges, op)
					}
					both([]store.Op{{Name: op.Name, Key: op.Key, Limit: op.Limit, Dry: true, Amount: 1}})
				}
				r := ops[0].Result
				steps := []time.Duration{0, 0, r.RetryAfter, r.RetryAfter - time.Microsecond, time.Duration(upTo(h.Rand, int64(r.ResetAfter)+1)), r.ResetAfter}
				if step := steps[h.IntN(len(steps))]; step > 0 && now.Year() < 2100 {
					now = now.Add(min(step, 30*365*24*time.Hour).Truncate(time.Microsecond))
				}
			}
		})
	}
}
