package weir

import (
	"context"
	"io"
)

// NewReader returns r at the pace of key's budget under lim, in which a unit is a byte.
// A Read pays for its bytes before it returns them. Its errors are r's, and those of [Limiter.WaitN].
func NewReader(ctx context.Context, r io.Reader, lim *Limiter, key string) io.Reader {
	return &reader{r, pacer{ctx, lim, key}}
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
	if capacity := s.lim.Limit().Capacity(); capacity > 0 {
		return p[:min(int64(len(p)), max(capacity/8, 1), largest)]
	}
	return p
}

func (s *pacer) pay(bytes int) error { return s.lim.WaitN(s.ctx, s.key, int64(bytes)) }

type reader struct {
	from io.Reader
	pacer
}

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.from.Read(r.piece(p))
	if n > 0 {
		if err := r.pay(n); err != nil {
			return n, err
		}
	}
	return n, err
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
	}
	return written, err
}
