package server

import (
	"context"
	"log/slog"

	"github.com/weir/weir"
)

// Throttled returns a logger for failures that can come with every request. It
// writes 10 lines at once and then one a second, and drops the rest.
func Throttled(log *slog.Logger) *slog.Logger {
	lines, err := weir.New("log", weir.MustLimit("1/s burst 10"))
	if err != nil {
		panic(err) // the arguments are constants
	}
	return slog.New(throttle{log.Handler(), lines})
}

type throttle struct {
	slog.Handler
	lines *weir.Limiter
}

func (t throttle) Handle(ctx context.Context, r slog.Record) error {
	if d, err := t.lines.Allow(context.WithoutCancel(ctx), ""); !d.Allowed {
		return err
	}
	return t.Handler.Handle(ctx, r)
}

func (t throttle) WithAttrs(attrs []slog.Attr) slog.Handler {
	return throttle{t.Handler.WithAttrs(attrs), t.lines}
}

func (t throttle) WithGroup(name string) slog.Handler {
	return throttle{t.Handler.WithGroup(name), t.lines}
}
