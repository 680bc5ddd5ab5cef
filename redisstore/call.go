package redisstore

import (
	"bytes"
	"encoding/binary"

	"github.com/redis/rueidis"

	"github.com/weir/weir/internal/algo"
)

// A call is the requests that one run of the script decides.
type call struct {
	slot             uint16
	hurried          bool // its requests are close to their deadlines
	groups           []group
	earliest, latest algo.Micros // when it may run, on Redis's clock

	marker *marker // nil for a probe

	keys        []string // of states and records
	ledgers     []string
	keyUses     map[string]keyUse
	ops, params []byte // the script's two arguments
	paramStarts []int
}

// A group is a request and those that repeat its only op, linked by next. The script is sent that op once.
type group struct {
	first, last *request
	length      int
	opsAt       int
}

type keyUse struct {
	index  uint16 // in keys, from 1
	ledger uint16 // the index of its ledger in ledgers, from 1, or 0
	group  int32  // the latest one that has the key
}

// add appends a request, whose deadline is given on Redis's clock.
func (c *call) add(r *request, deadline algo.Micros) {
	c.start()
	c.earliest = max(c.earliest, r.earliest)
	c.latest = min(c.latest, r.latest, deadline)
	r.next = nil
	if len(r.ops) == 1 && c.addRepeat(r) {
		return
	}
	opsAt := len(c.ops)
	for i, op := range r.ops {
		use := c.addKeys(op)
		c.ops = binary.LittleEndian.AppendUint16(c.ops, use.index)
		c.ops = binary.LittleEndian.AppendUint16(c.ops, use.ledger)
		c.ops = binary.LittleEndian.AppendUint32(c.ops, uint32(c.addParams(op.params)))
		c.ops = binary.LittleEndian.AppendUint16(c.ops, uint16(len(r.ops)-1-i))
		c.ops = binary.LittleEndian.AppendUint16(c.ops, 1)
	}
	c.groups = append(c.groups, group{first: r, last: r, length: 1, opsAt: opsAt})
}

func (c *call) start() {
	if c.keyUses == nil {
		c.keyUses = map[string]keyUse{}
	}
	if len(c.ops) == 0 {
		c.ops = append(c.ops, make([]byte, headerSize)...)
		c.earliest, c.latest = 0, algo.Horizon
	}
}

// addRepeat adds a request of one op to the latest group on its key, if that has the same op.
func (c *call) addRepeat(r *request) bool {
	use, ok := c.keyUses[string(r.ops[0].key)]
	if !ok {
		return false
	}
	g := &c.groups[use.group]
	if g.length == maxRepeats || len(g.first.ops) != 1 || !bytes.Equal(g.first.ops[0].params, r.ops[0].params) {
		return false
	}
	g.last.next = r
	g.last = r
	g.length++
	binary.LittleEndian.PutUint16(c.ops[g.opsAt+opSize-2:], uint16(g.length))
	return true
}

// addKeys returns the indexes of an op's keys. The keys stay in its request's buffer.
func (c *call) addKeys(op encodedOp) keyUse {
	name := rueidis.BinaryString(op.key)
	use, ok := c.keyUses[name]
	if !ok {
		c.keys = append(c.keys, name)
		use.index = uint16(len(c.keys))
	}
	if op.ledger != nil && use.ledger == 0 {
		c.ledgers = append(c.ledgers, rueidis.BinaryString(op.ledger))
		use.ledger = uint16(len(c.ledgers))
	}
	use.group = int32(len(c.groups))
	c.keyUses[name] = use
	return use
}

// addParams returns where the script finds an op's parameters, from 1. It reuses a recent op's if they are the same.
func (c *call) addParams(params []byte) int {
	const recent = 8
	for _, start := range c.paramStarts[max(len(c.paramStarts)-recent, 0):] {
		if bytes.HasPrefix(c.params[start:], params) {
			return start + 1
		}
	}
	start := len(c.params)
	c.paramStarts = append(c.paramStarts, start)
	c.params = append(c.params, params...)
	return start + 1
}

// reset readies c for reuse, and returns its groups, which are valid until the next add.
// After a send that was cut short, the client may still read c's buffers: inUse drops them instead.
func (c *call) reset(inUse bool) []group {
	groups := c.groups
	if inUse {
		*c = call{}
		return groups
	}
	c.marker = nil
	clear(c.keyUses)
	c.groups, c.keys, c.ledgers = c.groups[:0], c.keys[:0], c.ledgers[:0]
	c.ops, c.params, c.paramStarts = c.ops[:0], c.params[:0], c.paramStarts[:0]
	return groups
}

// finishAll gives every request the error. If that is nil, their callers send them again.
func finishAll(groups []group, clock algo.Micros, err error) {
	for _, g := range groups {
		for r := g.first; r != nil; {
			r = r.finish("", clock, err)
		}
	}
}
