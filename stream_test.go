package weir_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

// copiers copy text through a reader and through a writer.
var copiers = map[string]func(context.Context, io.Writer, string, *weir.Limiter) (int64, error){
	"reader": func(ctx context.Context, to io.Writer, text string, lim *weir.Limiter) (int64, error) {
		return io.Copy(to, weir.NewReader(ctx, strings.NewReader(text), lim, "k"))
	},
	"writer": func(ctx context.Context, to io.Writer, text string, lim *weir.Limiter) (int64, error) {
		return io.Copy(weir.NewWriter(ctx, to, lim, "k"), strings.NewReader(text))
	},
}

func TestStreamsKeepThePace(t *testing.T) {
	text := strings.Repeat("0123456789", 400)
	for name, copyText := range copiers {
		for limit, want := range map[string]time.Duration{
			"800/s": 4 * time.Second, "800/s fixed-window": 4 * time.Second, "800/s sliding-log": 4 * time.Second,
			"1000/s burst 1": 3999 * time.Millisecond, "unlimited": 0,
		} {
			synctest.Test(t, func(t *testing.T) {
				var got bytes.Buffer
				start := time.Now()
				_, err := copyText(t.Context(), &got, text, limiterFor(t, limit))
				if took := time.Since(start); err != nil || got.String() != text || took != want {
					t.Errorf("%s, %s: %d bytes in %v, %v; want all in %v", name, limit, got.Len(), took, err, want)
				}
			})
		}
	}
}

func TestStreamsPassOnlyWhatIsPaidFor(t *testing.T) {
	for name, copyText := range copiers {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		n, err := copyText(ctx, io.Discard, strings.Repeat("x", 100), limiterFor(t, "80/400days"))
		cancel()
		if n != 80 || !errors.Is(err, weir.ErrDeadline) {
			t.Errorf("%s: passed %d bytes, %v; want 80", name, n, err)
		}
	}
}

func TestStreamsFitTheFallback(t *testing.T) {
	inOutageTests(t, []string{"8000/s"}, func(t *testing.T, limit string, store *link, _ *weir.Limiter) {
		lim := limiterFor(t, limit, weir.WithStore(store), weir.WithFallback(weir.MustLimit("400/s")))
		store.fault.Store(unreachable)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if n, err := copiers["writer"](ctx, io.Discard, strings.Repeat("x", 2000), lim); err != nil {
			t.Errorf("passed %d bytes, %v", n, err)
		}
	})
}

func TestReaderLosesNothingWhenAWaitFails(t *testing.T) {
	inOutageTests(t, []string{"800/s"}, func(t *testing.T, limit string, store *link, _ *weir.Limiter) {
		lim := limiterFor(t, limit, weir.WithStore(store), weir.OnStoreError(weir.FailDeny))
		r := weir.NewReader(t.Context(), iotest.DataErrReader(strings.NewReader("hello")), lim, "k")
		store.fault.Store(unreachable)
		for range 2 {
			if n, err := r.Read(make([]byte, 9)); n != 0 || !errors.Is(err, weir.ErrStoreUnavailable) {
				t.Errorf("read %d bytes, %v", n, err)
			}
		}
		store.fault.Store(healthy)
		if err := iotest.TestReader(r, []byte("hello")); err != nil {
			t.Error(err)
		}
	})
}

type stuckWriter struct{}

func (stuckWriter) Write([]byte) (int, error) { return 0, nil }

func TestWriterStopsAtAShortWrite(t *testing.T) {
	_, err := weir.NewWriter(t.Context(), stuckWriter{}, limiterFor(t, "unlimited"), "k").Write([]byte("x"))
	if !errors.Is(err, io.ErrShortWrite) {
		t.Error(err)
	}
}
