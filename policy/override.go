package policy

import "github.com/weir/weir/internal/override"

// WithOverrides gives the policy the overrides that weir serve keeps in its state directory.
// A policy on Redis follows those in Redis by itself.
func WithOverrides(t *override.Table) Option { return func(o *options) { o.overrides = t } }
