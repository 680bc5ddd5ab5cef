package state

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir/store"
)

// History keeps the records of one node's history as files, one for each record and one for each listed
// collection. It has what package history asks of a store that is not shared: get, put, delete and list, with no expiry.
type History struct {
	*Dir
	mu sync.Mutex // guards the listed collections
}

// NewHistory returns the history in a state directory, which it touches only when it is used.
func NewHistory(state *Dir) *History { return &History{Dir: &Dir{Path: state.File("history")}} }

// ApplyRecords implements [store.Records].
func (h *History) ApplyRecords(_ context.Context, ops []store.RecordOp) (err error) {
	op := &ops[0]
	if op.Listed {
		return h.change(ops)
	}
	name := op.Collection + "." + op.Key
	switch op.Verb {
	case store.PutRecord:
		return h.Replace(name, func(w io.Writer) error {
			_, err := w.Write(op.Value)
			return err
		})
	case store.GetRecord:
		op.Value, err = os.ReadFile(h.File(name))
	case store.DeleteRecord:
		err = os.Remove(h.File(name))
	default:
		return errors.ErrUnsupported
	}
	if op.Found = err == nil; errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (h *History) change(ops []store.RecordOp) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	values, err := h.read(ops[0].Collection)
	if err != nil {
		return err
	}
	for _, op := range ops {
		if values[op.Key] = op.Value; op.Verb == store.DeleteRecord {
			delete(values, op.Key)
		}
	}
	return h.Replace(ops[0].Collection, func(w io.Writer) error { return json.MarshalWrite(w, values) })
}

// ListRecords implements [store.Records].
func (h *History) ListRecords(_ context.Context, collection, _ string) (store.Listing, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	values, err := h.read(collection)
	return store.Listing{Values: slices.Collect(maps.Values(values)), Now: time.Now()}, err
}

// read returns a listed collection. One that is damaged is set aside.
func (h *History) read(collection string) (map[string][]byte, error) {
	var values map[string][]byte
	text, err := os.ReadFile(h.File(collection))
	if errors.Is(err, fs.ErrNotExist) {
		return map[string][]byte{}, nil
	}
	if err == nil {
		err = h.Lock()
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &values); err != nil || values == nil {
		return nil, h.setAside(collection, errors.New("it is damaged"))
	}
	return values, nil
}
