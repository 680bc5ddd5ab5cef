package storetest

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/store"
)

var recordCases = []testCase{
	once("AreReadAsTheyWerePut", func(f *fixture) {
		equal(f, "found at first", f.record(store.GetRecord, "k", "", 0).Found, false)
		for i, value := range []string{"one", "\x00\xff 7 \n", ""} {
			equal(f, "found by a put", f.record(store.PutRecord, "k", value, 0).Found, i > 0)
			f.wantRecord("k", value)
		}
		equal(f, "another key", f.record(store.GetRecord, "K", "", 0).Found, false)
		other := []store.RecordOp{{Collection: "other", Key: "k"}}
		f.must(f.records().ApplyRecords(f.Context(), other))
		equal(f, "another collection", other[0].Found, false)
	}),
	once("ExpireUnlessExtended", func(f *fixture) {
		f.record(store.PutRecord, "lasting", "v", 0)
		f.record(store.PutRecord, "k", "v", time.Minute)
		f.advance(time.Minute - tick)
		equal(f, "extended", f.record(store.ExtendRecord, "k", "", time.Hour).Found, true)
		f.advance(time.Hour - tick)
		f.wantRecord("k", "v")
		f.advance(tick)
		for _, verb := range []store.RecordVerb{
			store.GetRecord, store.ExtendRecord, store.GetRecord, store.DeleteRecord,
		} {
			equal(f, "found after its expiry", f.record(verb, "k", "", time.Hour).Found, false)
		}
		f.wantRecord("lasting", "v")
	}),
	once("AreCreatedOnlyIfAbsent", func(f *fixture) {
		equal(f, "found at first", f.record(store.CreateRecord, "k", "", time.Minute).Found, false)
		f.advance(time.Minute - tick)
		equal(f, "found again", f.record(store.CreateRecord, "k", "two", time.Hour).Found, true)
		f.wantRecord("k", "")
		f.advance(tick)
		equal(f, "found after its expiry", f.record(store.CreateRecord, "k", "three", 0).Found, false)
		f.wantRecord("k", "three")
	}),
	once("OneOfManyCreatesOrDeletesWins", func(f *fixture) {
		const keys, racers = 20, 8
		equal(f, "found by creates", f.race(store.CreateRecord, keys, racers), keys*(racers-1))
		equal(f, "found by deletes", f.race(store.DeleteRecord, keys, racers), keys)
	}),
	once("AListingFollowsChanges", func(f *fixture) {
		reader := listReader{f: f}
		equal(f, "at first", reader.read(), "")
		f.changeList("a=1", "b=1")
		equal(f, "after two puts", reader.read(), "a=1 b=1")
		equal(f, "with no change", reader.read(), "a=1 b=1")
		f.changeList("a=", "b=2", "c=1")
		f.changeList("c=", "c=2")
		equal(f, "after more", reader.read(), "b=2 c=2")
		equal(f, "to a new reader", (&listReader{f: f}).read(), "b=2 c=2")
		f.changeList("b=", "c=")
		equal(f, "emptied", reader.read(), "")
	}),
}

func (f *fixture) records() store.Records {
	f.Helper()
	records, ok := store.As[store.Records](f.store)
	if !ok {
		f.Fatalf("a %T keeps no records: implement store.Records, or Unwrap if it wraps a store", f.store)
	}
	return records
}

func (f *fixture) record(verb store.RecordVerb, key, value string, ttl time.Duration) store.RecordOp {
	f.Helper()
	ops := []store.RecordOp{{Verb: verb, Collection: "single", Key: key, Value: []byte(value), TTL: ttl}}
	f.must(f.records().ApplyRecords(f.Context(), ops))
	return ops[0]
}

// race runs one verb on each of some keys several times at once, and returns how many ops found their record.
func (f *fixture) race(verb store.RecordVerb, keys, racers int) int {
	var (
		found atomic.Int64
		wg    sync.WaitGroup
	)
	records := f.records()
	for i := range keys * racers {
		wg.Go(func() {
			ops := []store.RecordOp{{Verb: verb, Collection: "single", Key: strconv.Itoa(i / racers), TTL: time.Minute}}
			if err := records.ApplyRecords(f.Context(), ops); err != nil {
				f.Error(err)
			} else if ops[0].Found {
				found.Add(1)
			}
		})
	}
	wg.Wait()
	return int(found.Load())
}

func (f *fixture) wantRecord(key, value string) {
	f.Helper()
	op := f.record(store.GetRecord, key, "", 0)
	equal(f, "found", op.Found, true)
	equal(f, "value", string(op.Value), value)
}

// changeList puts each "key=text" as its own value. "key=" is a tombstone.
func (f *fixture) changeList(changes ...string) {
	f.Helper()
	var ops []store.RecordOp
	for _, change := range changes {
		key, text, _ := strings.Cut(change, "=")
		op := store.RecordOp{Verb: store.PutRecord, Collection: "listed", Key: key, Listed: true, Value: []byte(change)}
		if text == "" {
			op.Verb = store.DeleteRecord
		}
		ops = append(ops, op)
	}
	f.must(f.records().ApplyRecords(f.Context(), ops))
}

// A listReader keeps a copy of what changeList writes.
type listReader struct {
	f      *fixture
	cursor string
	values []string
}

func (r *listReader) read() string {
	r.f.Helper()
	listing, err := r.f.records().ListRecords(r.f.Context(), "listed", r.cursor)
	r.f.must(err)
	equal(r.f, "the listing's time", listing.Now.UTC(), r.f.now())
	r.cursor = listing.Cursor
	if !listing.ChangesOnly {
		r.values = nil
	}
	for _, value := range listing.Values {
		key, text, _ := strings.Cut(string(value), "=")
		if listing.ChangesOnly {
			r.values = slices.DeleteFunc(r.values, func(old string) bool { return strings.HasPrefix(old, key+"=") })
		}
		if text != "" || !listing.ChangesOnly {
			r.values = append(r.values, string(value))
		}
	}
	slices.Sort(r.values)
	return strings.Join(r.values, " ")
}
