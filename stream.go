package weir

import (
	"context"
	"io"
	"slices"
)

// NewReader returns r at the pace of key's budget under lim, in which a unit is a byte.
// A Read pays for its bytes before it returns them. Its errors are r's, and those of [Limiter.WaitN].
func NewReader(ctx context.Context, r io.Reader, lim *Limiter, key string) io.Reader {
	return &reader{from: r, pacer: pacer{ctx, lim, key}}
}

// NewWriter is [NewReader] for a writer. A Write pays for each piece before it passes that on.
func NewWriter(ctx context.Context, w io.Writer, lim *Limiter, key string) io.Writer {
	return &writer{w, pacer{ctx, lim, key}}
}

type pacer struct {
	ctx context.Context
	lim *Limiter
	key string
}

// piece returns the start of p that is paid for at once. It is a small part of the budget, so that streams take turns.
func (s *pacer) piece(p []byte) []byte {
	const largest = 64 << 10
	for _, capacity := range []int64{s.lim.limit.Capacity(), s.lim.fallback.Capacity()} {
		if capacity > 0 {
			p = p[:min(int64(len(p)), max(capacity/8, 1), largest)]
		}
	}
	return p
}

func (s *pacer) pay(bytes int) error { return s.lim.WaitN(s.ctx, s.key, int64(bytes)) }

type reader struct {
	from io.Reader
	pacer
	unpaid []byte // read, and kept for the next Read since the wait failed
	err    error  // what came with them
}

func (r *reader) Read(p []byte) (int, error) {
	if len(r.unpaid) > 0 {
		return r.readUnpaid(p)
	}
	n, err := r.from.Read(r.piece(p))
	if n > 0 {
		if failure := r.pay(n); failure != nil {
			r.unpaid, r.err = slices.Clone(p[:n]), err
			return 0, failure
		}
	}
	return n, err
}

func (r *reader) readUnpaid(p []byte) (int, error) {
	n := min(len(p), len(r.unpaid))
	if err := r.pay(n); err != nil {
		return 0, err
	}
	copy(p, r.unpaid)
	if r.unpaid = r.unpaid[n:]; len(r.unpaid) > 0 {
		return n, nil
	}
	return n, r.err
}

type writer struct {
	to io.Writer
	pacer
}

func (w *writer) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		piece := w.piece(p[written:])
		if err := w.pay(len(piece)); err != nil {
			return written, err
		}
		var n int
		n, err = w.to.Write(piece)
		written += n
		if n < len(piece) && err == nil {
			err = io.ErrShortWrite
		}
	}
	return written, err
}
