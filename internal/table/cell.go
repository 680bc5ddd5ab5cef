package table

import "github.com/weir/weir/internal/algo"

// A cell is a copy of one key's state, to be stepped and saved. Its methods need the shard's lock.
type cell struct {
	algo.Step
	location
	ref         *LimitRef // that of the step
	storedRef   *LimitRef // that of the stored state, if there is one
	storedMarks algo.Marks
	marksUntil  algo.Micros // 0 if the key has no marks
	storedUntil algo.Micros
}

// load fills an empty cell with the key's marks, and its state in the shape of the step's limit.
func (c *cell) load() {
	var tag tag
	found := false
	switch c.Limit.Kind.Shape() {
	case algo.BucketShape:
		if s := c.buckets.find(c.hash); s != nil {
			found, tag, c.Bucket = true, s.tag, bucketIn(s)
		}
	case algo.WindowShape:
		tag, found = c.loadWindows()
	case algo.LedgerShape:
		if s := c.ledgers.find(c.hash); s != nil {
			found, tag, c.Ledger = true, s.tag, s.rest
		}
	}
	if found {
		c.storedRef = c.ref
		if !tag.is(c.ref) {
			c.storedRef = c.table.refOf(tag)
		}
		c.Under = &c.storedRef.Limit
		c.storedUntil = c.Until()
	}
	if !c.hasMarks {
		return
	}
	if s := c.marks.find(c.hash); s != nil && s.until > c.now {
		c.Marks, c.storedMarks, c.marksUntil = s.rest, s.rest, s.until
	}
}

// unload empties the cell for another load.
func (c *cell) unload() {
	c.State, c.NoGrowth = algo.State{}, false
	c.storedRef, c.storedMarks, c.marksUntil, c.storedUntil = nil, algo.Marks{}, 0, 0
}

// stored reports whether the key has a state in the table, even one that has expired.
func (c *cell) stored() bool { return c.storedRef != nil }

// makeRoom reports whether a charge to the cell can be stored within the cap, evicting if need be.
func (c *cell) makeRoom() bool {
	var bytes int64
	shape := c.Limit.Kind.Shape()
	switch {
	case c.stored():
	case shape == algo.BucketShape:
		bytes = c.buckets.cost()
	case shape == algo.WindowShape:
		bytes = c.windows.cost()
	case shape == algo.LedgerShape:
		bytes = c.ledgers.cost()
	}
	if shape == algo.LedgerShape {
		growth := int64(c.Ledger.Growth()) * entrySize
		if size := int64(c.Ledger.Allocated())*entrySize + growth; growth > 0 && c.table.isLarge(size) {
			return c.table.large.Load()+growth <= c.table.maxBytes/4
		}
		bytes += growth
	}
	return bytes == 0 || c.room(c.ref.rule, bytes)
}

func (c *cell) makeRoomForMarks() bool {
	return c.marksUntil != 0 || c.room(c.ref.rule, c.marks.cost())
}

// save stores the cell's state. It always succeeds: call makeRoom first.
func (c *cell) save() {
	ref := c.ref
	if c.Under != &ref.Limit {
		ref = c.storedRef
	}
	switch ref.Limit.Kind.Shape() {
	case algo.BucketShape:
		setBucket(findOrAdd(c.shard, &c.buckets, c.hash, ref), ref, c.Bucket)
	case algo.WindowShape:
		setWindow(c.findOrAddWindow(ref), ref, &c.Window)
	case algo.LedgerShape:
		s := findOrAdd(c.shard, &c.ledgers, c.hash, ref)
		s.rest = c.Ledger
		if c.stored() && c.Ledger.Until() > c.now+ref.Limit.Period {
			ref = c.storedRef // eviction and snapshots go by the longer period while it has entries
		}
		c.updateLedger(s, ref)
	}
	if c.marksUntil != 0 || c.Marks != c.storedMarks {
		c.saveMarks()
	}
}

// saveMarks stores the cell's marks, if there is room for them. They outlive the key's states of every shape.
func (c *cell) saveMarks() {
	until := max(c.marksUntil, c.Marks.Paused, c.storedUntil, c.Until(),
		lastEnd(&c.buckets, c.hash), lastEnd(&c.windows, c.hash), lastEnd(&c.ledgers, c.hash))
	if until <= c.now || !c.makeRoomForMarks() {
		return
	}
	s := findOrAdd(c.shard, &c.marks, c.hash, c.ref)
	s.until, s.rest = until, c.Marks
	c.hasMarks, c.marksUntil = true, until
}

// expireAll ends the key's states of every shape.
func (c *cell) expireAll() {
	c.storedUntil = max(expire(&c.buckets, c.hash), expire(&c.windows, c.hash), expire(&c.ledgers, c.hash))
	if s := c.ledgers.find(c.hash); s != nil {
		s.rest = algo.Ledger{}
		c.updateLedger(s, c.table.refOf(s.tag))
	}
}

func expire[Rest any](t *slots[Rest], hash uint64) (was algo.Micros) {
	for s := range t.each(hash) {
		was, s.until = max(was, s.until), 0
	}
	return was
}

// lastEnd returns when the last of a key's states in t ends.
func lastEnd[Rest any](t *slots[Rest], hash uint64) (until algo.Micros) {
	for s := range t.each(hash) {
		until = max(until, s.until)
	}
	return until
}
