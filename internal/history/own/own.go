// Package own lets a server show clients their own history through weirhttp, which does not link the history.
package own

import (
	"context"
	"time"

	"github.com/weir/weir/policy"
)

// A Point is a client's use of a rule in one hour or day.
type Point struct {
	Start    time.Time `json:"start"`
	Admitted int64     `json:"admitted"`
	Refused  int64     `json:"refused"`
	Cost     int64     `json:"cost"`
}

// A Reader returns the hours or days in which a key used a rule, oldest first. It returns nil if the rule has no history.
type Reader func(ctx context.Context, rule policy.Rule, key string, span time.Duration) ([]Point, error)

type contextKey struct{}

// With returns a context in which [From] finds read.
func With(ctx context.Context, read Reader) context.Context {
	return context.WithValue(ctx, contextKey{}, read)
}

// From returns a context's Reader, or nil.
func From(ctx context.Context) Reader {
	read, _ := ctx.Value(contextKey{}).(Reader)
	return read
}
