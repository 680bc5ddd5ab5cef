package redisstore

import (
	"bytes"
	"encoding/binary"
	"unsafe"

	"github.com/weir/weir/internal/algo"
)

// A call is the requests that one run of the script decides.
type call struct {
	runs             []run
	earliest, latest algo.Micros
	keys             []string
	keyUses          map[string]keyUse
	ops, forms       []byte
	formStarts       []int
}

// A run is a request and those that repeat it, linked by next.
type run struct {
	first, last *request
	length      int
	at          int // where its ops start
}

type keyUse struct {
	place uint16 // in KEYS
	run   int32  // the latest one that has the key
}

// add appends a request. offset turns its deadline into a time on Redis's clock.
func (c *call) add(r *request, offset algo.Micros) {
	c.start()
	c.earliest, c.latest = max(c.earliest, r.earliest), min(c.latest, r.latest, r.deadline+offset)
	r.next = nil
	at := len(c.ops)
	for i, op := range r.ops {
		key, known := c.keyUses[string(op.key)]
		if known && len(r.ops) == 1 && c.repeat(&c.runs[key.run], r) {
			return
		}
		c.ops = binary.LittleEndian.AppendUint16(c.ops, c.use(op.key, key))
		c.ops = binary.LittleEndian.AppendUint16(c.ops, c.use(op.ledger, c.keyUses[string(op.ledger)]))
		c.ops = binary.LittleEndian.AppendUint32(c.ops, uint32(c.formPlace(op.form)))
		c.ops = binary.LittleEndian.AppendUint16(c.ops, uint16(len(r.ops)-1-i))
		c.ops = binary.LittleEndian.AppendUint16(c.ops, 1)
	}
	c.runs = append(c.runs, run{r, r, 1, at})
}

func (c *call) start() {
	if len(c.ops) == 0 {
		c.ops, c.earliest, c.latest = append(c.ops, make([]byte, headerSize)...), 0, algo.Horizon
	}
}

// repeat adds a request of one op to a run on its key, if that has the same op.
func (c *call) repeat(u *run, r *request) bool {
	if u.length == maxRepeats || len(u.first.ops) != 1 || !bytes.Equal(u.first.ops[0].form, r.ops[0].form) {
		return false
	}
	u.last.next, u.last = r, r
	u.length++
	binary.LittleEndian.PutUint16(c.ops[u.at+opSize-2:], uint16(u.length))
	return true
}

// use returns a key's place, given its use so far. The key stays in its request's buffer.
func (c *call) use(key []byte, use keyUse) uint16 {
	if key == nil {
		return 0
	}
	if use.place == 0 {
		c.keys = append(c.keys, unsafe.String(&key[0], len(key)))
		use.place = uint16(len(c.keys))
	}
	if c.keyUses == nil {
		c.keyUses = map[string]keyUse{}
	}
	c.keyUses[c.keys[use.place-1]] = keyUse{use.place, int32(len(c.runs))}
	return use.place
}

func (c *call) formPlace(form []byte) int {
	const recent = 8
	for _, start := range c.formStarts[max(len(c.formStarts)-recent, 0):] {
		if bytes.HasPrefix(c.forms[start:], form) {
			return start + 1
		}
	}
	c.formStarts = append(c.formStarts, len(c.forms))
	c.forms = append(c.forms, form...)
	return len(c.forms) - len(form) + 1
}

// reset readies c for reuse, and returns its runs, which hold until the next add.
// If a send was cut short, the client may still read the memory that it was given, so that is let go.
func (c *call) reset(inUse bool) []run {
	runs := c.runs
	if inUse {
		*c = call{}
		return runs
	}
	clear(c.keyUses)
	c.runs, c.keys, c.ops, c.forms, c.formStarts = c.runs[:0], c.keys[:0], c.ops[:0], c.forms[:0], c.formStarts[:0]
	return runs
}

// finishAll gives every request of the runs the same answers or error.
func finishAll(runs []run, clock algo.Micros, err error) {
	for _, u := range runs {
		for r := u.first; r != nil; {
			r = r.finish("", clock, err)
		}
	}
}
