package redisstore

import (
	"bytes"
	"encoding/binary"
	"unsafe"

	"github.com/weir/weir/internal/algo"
)

// A call is the requests that one run of the script decides.
type call struct {
	slot             uint16
	runs             []run
	earliest, latest algo.Micros
	keys             []string
	uses             []keyUse    // of each of the keys
	chains           [256]uint16 // by the hash of a digest, the place of the latest key that has it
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
	run   int32  // the latest one that has the key
	chain uint16 // the place of the previous key in its chain, or 0
}

// add appends a request. offset turns its deadline into a time on Redis's clock.
func (c *call) add(r *request, offset algo.Micros) {
	c.start()
	c.earliest, c.latest = max(c.earliest, r.earliest), min(c.latest, r.latest, r.deadline+offset)
	r.next = nil
	at := len(c.ops)
	for i, op := range r.ops {
		key, known := c.place(op.key, op.hash)
		use, ledger := &c.uses[key-1], uint16(0)
		if known && len(r.ops) == 1 && c.repeat(&c.runs[use.run], r) {
			return
		}
		if use.run = int32(len(c.runs)); op.ledger != nil {
			ledger, _ = c.place(op.ledger, op.hash)
		}
		c.ops = binary.LittleEndian.AppendUint16(c.ops, key)
		c.ops = binary.LittleEndian.AppendUint16(c.ops, ledger)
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

// place returns a key's place in KEYS, from 1, and whether it was there already. The key stays in its request's buffer.
func (c *call) place(key []byte, hash byte) (place uint16, known bool) {
	for place = c.chains[hash]; place != 0; place = c.uses[place-1].chain {
		if c.keys[place-1] == string(key) {
			return place, true
		}
	}
	c.keys, c.uses = append(c.keys, unsafe.String(&key[0], len(key))), append(c.uses, keyUse{chain: c.chains[hash]})
	c.chains[hash] = uint16(len(c.keys))
	return c.chains[hash], false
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
	c.chains, c.uses = [256]uint16{}, c.uses[:0]
	c.runs, c.keys, c.ops, c.forms, c.formStarts = c.runs[:0], c.keys[:0], c.ops[:0], c.forms[:0], c.formStarts[:0]
	return runs
}

// finishAll gives every request of the runs the error or, with none, has it sent again.
func finishAll(runs []run, clock algo.Micros, err error) {
	for _, u := range runs {
		for r := u.first; r != nil; {
			r = r.finish("", clock, err)
		}
	}
}
