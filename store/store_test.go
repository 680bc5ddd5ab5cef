package store_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/store"
)

var (
	start  = time.Date(2027, time.January, 4, 0, 0, 0, 0, time.UTC)
	limits = []string{
		"7/min", "3/s burst 9", "5/min queue 4", "6/min fixed-window", "9/hour fixed-window", "6/min sliding-window",
		"8/day in Europe/Berlin", "9/month from day 31", "5/min sliding-log", "7/hour sliding-log", "4 concurrent",
	}
)

func take(limit string) store.Op {
	op := store.Op{Name: "rule", Key: "key", Limit: weir.MustLimit(limit).Numbers(), Amount: 1}
	if op.Limit.Algorithm == store.Concurrent {
		op.Receipt.ID = 1
	}
	return op
}

func throughJSON[T any](t *testing.T, sent T) (got T) {
	t.Helper()
	text, err := json.Marshal(sent)
	if err = errors.Join(err, json.Unmarshal(text, &got)); err != nil {
		t.Fatal(err)
	}
	return got
}

// fill gives every field a value that is not zero, and fails on one that is not plain data.
func fill(t *testing.T, v reflect.Value) {
	switch {
	case !v.CanSet():
		t.Fatalf("a field of type %v is private", v.Type())
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(t, v.Field(i))
		}
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.Kind() == reflect.String:
		v.SetString("text")
	case v.CanUint():
		v.SetUint(3)
	default:
		v.SetInt(1<<62 + 1)
	}
}

func TestOpSurvivesJSON(t *testing.T) {
	var op store.Op
	fill(t, reflect.ValueOf(&op).Elem())
	op.Name, op.Key = "a\xc3", "\xff\x00\xfe\""
	if got := throughJSON(t, op); got != op {
		t.Errorf("got %+v, want %+v", got, op)
	}
}

type wrapper struct{ store.Store }

func (w wrapper) Unwrap() store.Store { return w.Store }

type sick struct{ store.Store }

func (sick) Err() error { return context.Canceled }

func TestAsLooksThroughWrappers(t *testing.T) {
	memory := weir.NewMemoryStore()
	if found, _ := store.As[*weir.MemoryStore](wrapper{wrapper{memory}}); found != memory {
		t.Error("the innermost store was not found")
	}
	if health, ok := store.As[store.Health](wrapper{sick{memory}}); !ok || health.Err() == nil {
		t.Error("the wrapped store's health was not found")
	}
	if _, ok := store.As[store.Health](wrapper{memory}); ok {
		t.Error("an ability that no store has was found")
	}
}

func randomOp(r *rand.Rand, limit string, charges []store.Op) store.Op {
	if len(charges) > 0 && r.IntN(3) == 0 {
		op := charges[len(charges)-1-r.IntN(min(len(charges), 4))]
		op.Verb = []store.Verb{store.Refund, store.Surcharge, store.Withdraw, store.Renew}[r.IntN(4)]
		return op
	}
	op := take(limit)
	op.Amount, op.Most, op.Reserve = r.Int64N(4), r.Int64N(4), r.Int64N(4)/3
	op.Dry, op.Force, op.Advisory = r.IntN(8) == 0, r.IntN(12) == 0, r.IntN(8) == 0
	op.MaxWait, op.Pause = time.Duration(r.IntN(2))*time.Minute, time.Duration(r.IntN(12)/11)*20*time.Second
	op.Receipt.ID *= 1 + r.Int64N(1<<52)
	if r.IntN(25) == 0 {
		op.Verb = []store.Verb{store.Pause, store.Reset}[r.IntN(2)]
	}
	return op
}

// One state is encoded after every step and dropped when it expires. The other is never encoded.
func TestStepAgreesWithTheMemoryStore(t *testing.T) {
	for seed := range uint64(300) {
		r, now := rand.New(rand.NewPCG(seed, 0)), start
		memory := weir.NewMemoryStore(weir.WithClock(func() time.Time { return now }))
		var (
			kept, stored store.State
			charges      []store.Op
		)
		limit := limits[r.IntN(len(limits))]
		for i := range 100 {
			if r.IntN(10) == 0 {
				limit = limits[r.IntN(len(limits))]
			}
			now = now.Add(time.Duration(r.IntN(3)*r.IntN(8000)) * time.Millisecond)
			if !stored.Expires().After(now) {
				stored = store.State{}
			}
			want := []store.Op{randomOp(r, limit, charges)}
			fromKept, fromStored, working := slices.Clone(want), slices.Clone(want), throughJSON(t, stored)
			err := errors.Join(memory.Apply(t.Context(), want),
				store.Step(now, fromKept, []*store.State{&kept}), store.Step(now, fromStored, []*store.State{&working}))
			if err != nil || fromKept[0] != want[0] || fromStored[0] != want[0] {
				t.Fatalf("seed %d, step %d: %v\nkept   %+v\nstored %+v\nmemory %+v", seed, i, err, fromKept, fromStored, want)
			}
			if working.Changed() {
				stored = working
			}
			if want[0].Verb == store.Take && want[0].Receipt.Amount > 0 {
				charges = append(charges, want[0])
			}
		}
	}
}

func TestStepChargesAllOrNone(t *testing.T) {
	noZone, noCount, tooMuch := take("1/day"), take("1/s"), take("1/s")
	noZone.Limit.Zone, noCount.Limit.Count, tooMuch.Amount = "Nowhere/Town", 0, 2
	for _, c := range []struct {
		second store.Op
		want   error
	}{{tooMuch, nil}, {noZone, store.ErrInvalid}, {noCount, store.ErrInvalid}, {take("blocked"), store.ErrInvalid}} {
		states := []*store.State{{}, {}}
		err := store.Step(start, []store.Op{take("5/min"), c.second}, states)
		if !errors.Is(err, c.want) || states[0].Changed() || states[1].Changed() {
			t.Errorf("beside %+v: got %v and %+v", c.second, err, states)
		}
	}
}

// Stores keep these bytes, so they may change only with the version.
func TestEncodingIsStable(t *testing.T) {
	var s store.State
	for _, limit := range []string{"7/min", "8/day in Europe/Berlin", "4 concurrent"} {
		_ = store.Step(start, []store.Op{take(limit)}, []*store.State{&s})
	}
	_ = store.Step(start, []store.Op{{Verb: store.Pause, Pause: time.Hour}}, []*store.State{&s})
	const counts = "AYCA6d2yhpkDQqWU9OGyhpkDAweAjs4cBwNXgPj3l+eImQOAgOndsoaZAwEABwCAwN3uwQINRXVyb3BlL0JlcmxpbkwBgIeQ7LKGmQMBAU2A"
	const want = counts + "+PeX54iZA4DIt5LAhpkDAAA="
	if got, _ := s.MarshalText(); string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
	const marksEndFirst = counts + "yLeSwIaZA4DIt5LAhpkDAAA="
	for _, stored := range []string{want, marksEndFirst} {
		err := s.UnmarshalText([]byte(stored))
		if got, _ := s.MarshalText(); err != nil || string(got) != stored {
			t.Errorf("%s was read as %s: %v", stored, got, err)
		}
	}
	if err := s.UnmarshalBinary([]byte{2, 0}); !errors.Is(err, store.ErrStateTooNew) {
		t.Errorf("a later version: got %v", err)
	}
}

func FuzzState(f *testing.F) {
	var s store.State
	for _, limit := range limits {
		op := take(limit)
		op.Amount, op.Pause = 3, time.Second
		_ = store.Step(start, []store.Op{op}, []*store.State{&s})
		data, _ := s.MarshalBinary()
		f.Add(data, uint64(len(data)))
	}
	f.Fuzz(func(t *testing.T, data []byte, seed uint64) {
		var s, again store.State
		if err := s.UnmarshalBinary(data); err != nil {
			return
		}
		r := rand.New(rand.NewPCG(seed, 0))
		var charges []store.Op
		for _, limit := range limits {
			ops := []store.Op{randomOp(r, limit, charges)}
			if err := store.Step(start, ops, []*store.State{&s}); err != nil {
				t.Fatal(err)
			}
			charges = append(charges, ops[0])
		}
		first, _ := s.MarshalBinary()
		err := again.UnmarshalBinary(first)
		if second, _ := again.MarshalBinary(); err != nil || !bytes.Equal(first, second) {
			t.Fatalf("%x came back as %x, %v", first, second, err)
		}
	})
}
