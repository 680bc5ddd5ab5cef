package weir_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir"
)

var (
	lastingLimits = []string{"7/hour", "7/hour queue 9", "1/min burst 100", "7/hour fixed-window", "7/hour sliding-window", "7/hour sliding-log", "7/month in Europe/Berlin"}
	snapshotTime  = time.Date(2027, 1, 4, 12, 10, 0, 0, time.UTC)
	newSnapshot   = flag.Bool("new-snapshot", false, "write testdata for a new format version")
)

func clockAt(now *time.Time) weir.MemoryOption {
	return weir.WithClock(func() time.Time { return *now })
}

// usedStore has charges under every lasting limit, a pause and a short limit, as of snapshotTime.
func usedStore(tb testing.TB) *weir.MemoryStore {
	now := snapshotTime.Add(-20 * time.Minute)
	store := weir.NewMemoryStore(clockAt(&now))
	for _, now = range []time.Time{now, snapshotTime} {
		for _, limit := range append(lastingLimits, "7/min") {
			if _, err := namedLimiter(tb, limit, limit, weir.WithStore(store)).Charge(tb.Context(), "sk-secret", 3); err != nil {
				tb.Fatal(err)
			}
		}
	}
	if err := namedLimiter(tb, "login", "3/min", weir.WithStore(store)).Pause(tb.Context(), "sk-secret", 2*time.Hour); err != nil {
		tb.Fatal(err)
	}
	return store
}

func snapshotOf(tb testing.TB, store *weir.MemoryStore) []byte {
	var b bytes.Buffer
	if saved, err := store.Save(&b); err != nil || !saved {
		tb.Fatal(saved, err)
	}
	return b.Bytes()
}

// The file in testdata is format 1, which every later release has to open whole.
func TestSnapshotKeepsLastingCountsAndPauses(t *testing.T) {
	const format1 = "testdata/snapshot-1"
	original := usedStore(t)
	fresh := snapshotOf(t, original)
	if *newSnapshot {
		_ = os.WriteFile(format1, fresh, 0o600) // the read below fails if this did
	}
	released, err := os.ReadFile(format1)
	if err != nil || bytes.Contains(fresh, []byte("secret")) {
		t.Fatalf("%v; the snapshot is %q", err, fresh)
	}
	for _, snapshot := range [][]byte{fresh, released} {
		loaded, err := weir.LoadMemoryStore(bytes.NewReader(snapshot), clockAt(&snapshotTime), weir.WithMaxMemory(1<<20))
		if err != nil {
			t.Fatal(err)
		}
		peek := func(store weir.Store, name, limit string) weir.Result {
			var b weir.Batch
			b.Add(namedLimiter(t, name, limit, weir.WithStore(store)).Check("sk-secret", 3))
			_ = b.Peek(t.Context())
			return b.Result(0)
		}
		for _, limit := range lastingLimits {
			if got, want := peek(loaded, limit, limit), peek(original, limit, limit); got != want || got.Used < 3 {
				t.Errorf("%s: got %+v; want %+v", limit, got, want)
			}
		}
		if login, short := peek(loaded, "login", "3/min"), peek(loaded, "7/min", "7/min"); login.Paused != 2*time.Hour || short.Used != 0 {
			t.Errorf("the pause: %+v; the short limit: %+v", login, short)
		}
	}
}

func TestSnapshotOfAFullStoreFitsTheSameCapAndNoSmaller(t *testing.T) {
	for _, limit := range []string{"1/hour", "1/month", "1/hour sliding-log"} {
		const maxMemory = 2 << 20
		store := weir.NewMemoryStore(weir.WithMaxMemory(maxMemory))
		flood(t, limiterFor(t, limit, weir.WithStore(store)), "", 60_000)
		snapshot := snapshotOf(t, store)
		loaded, err := weir.LoadMemoryStore(bytes.NewReader(snapshot), weir.WithMaxMemory(maxMemory))
		if err != nil || loaded.Stats().Keys != store.Stats().Keys || loaded.Stats().Bytes > maxMemory {
			t.Fatalf("%s: %v", limit, err)
		}
		if got := passes(t, limiterFor(t, limit, weir.WithStore(loaded)), strconv.Itoa(17), 1); got != 0 {
			t.Errorf("%s: a spent key passed", limit)
		}
		if _, err := weir.LoadMemoryStore(bytes.NewReader(snapshot), weir.WithMaxMemory(maxMemory/2)); !errors.Is(err, weir.ErrStoreFull) {
			t.Errorf("%s, under half the cap: %v", limit, err)
		}
	}
}

func frame(kind byte, payload []byte) []byte {
	b := append(binary.LittleEndian.AppendUint32([]byte{kind}, uint32(len(payload))), payload...)
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
}

func TestAnyDamageToASnapshotIsNoticed(t *testing.T) {
	whole := snapshotOf(t, usedStore(t))
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 1 << (i % 8)
		for _, snapshot := range [][]byte{whole[:i], flipped} {
			if _, err := weir.LoadMemoryStore(bytes.NewReader(snapshot)); !errors.Is(err, weir.ErrSnapshotDamaged) {
				t.Fatalf("at byte %d: %v", i, err)
			}
		}
	}
	later := append([]byte("weir-state\n"), frame('H', []byte{2, 0, 0, 0})...)
	if _, err := weir.LoadMemoryStore(bytes.NewReader(later)); !errors.Is(err, weir.ErrSnapshotTooNew) {
		t.Errorf("format 2: %v", err)
	}
}

func TestFrameTooLongForTheCapIsNotHeld(t *testing.T) {
	whole := snapshotOf(t, usedStore(t))
	long := slices.Concat(whole[:len(whole)-9], frame('R', make([]byte, 16<<20+1)))
	for want, snapshot := range map[error][]byte{weir.ErrStoreFull: long, weir.ErrSnapshotDamaged: long[:len(long)-1]} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := weir.LoadMemoryStore(bytes.NewReader(snapshot), weir.WithMaxMemory(1<<20))
		runtime.ReadMemStats(&after)
		if took := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, want) || took > 4<<20 {
			t.Errorf("%v, with %d bytes allocated; want %v", err, took, want)
		}
	}
}

// The records get a right checksum, so that the fuzzer reaches what reads them.
func FuzzSnapshot(f *testing.F) {
	whole := snapshotOf(f, usedStore(f))
	at := len("weir-state\n")
	size := func() int { return 9 + int(binary.LittleEndian.Uint32(whole[at+1:])) }
	for whole[at] != 'R' {
		at += size()
	}
	head := whole[:at]
	for ; whole[at] == 'R'; at += size() {
		f.Add(whole[at+5 : at+size()-4])
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		store, err := weir.LoadMemoryStore(bytes.NewReader(slices.Concat(head, frame('R', records), frame('E', nil))), clockAt(&snapshotTime), weir.WithMaxMemory(1<<20))
		if err != nil {
			return
		}
		for _, limit := range lastingLimits {
			if d, err := namedLimiter(t, limit, limit, weir.WithStore(store)).Allow(t.Context(), "sk-secret"); err != nil || d.Remaining < 0 || d.RetryAfter < 0 {
				t.Errorf("%s: %+v, %v", limit, d, err)
			}
		}
	})
}
