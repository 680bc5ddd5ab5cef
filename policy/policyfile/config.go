package policyfile

import (
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

func (d *decoder) config(root *yaml.Node) (cfg policy.Config) {
	top := d.at("", root.Line, root)
	d.object(top, fields{
		"trusted_proxies":  func(v value) { cfg.TrustedProxies = d.texts(v) },
		"client_ip_header": func(v value) { cfg.ClientIPHeader = d.text(v) },
		"rules":            func(v value) { cfg.Rules = listOf(d, v, d.rule) },
	})
	if cfg.Rules == nil {
		d.failf(top, "a policy needs rules; to limit nothing, write rules: []")
	}
	return cfg
}

func (d *decoder) rule(v value) (r policy.Rule) {
	d.object(v, fields{
		"name":       func(v value) { r.Name = d.text(v) },
		"match":      func(v value) { r.Match = d.match(v) },
		"unless":     func(v value) { r.Unless = d.match(v) },
		"key":        func(v value) { r.Key = d.texts(v) },
		"on_missing": func(v value) { r.OnMissing = policy.OnMissing(strings.ToLower(d.text(v))) },
		"limit":      func(v value) { r.Limit = d.limit(v) },
		"cost":       func(v value) { r.Cost = d.costs(v) },
		"max_delay":  func(v value) { r.MaxDelay = d.duration(v) },

		"on_store_error": func(v value) { r.OnStoreError = weir.FailureMode(strings.ToLower(d.text(v))) },
		"fallback":       func(v value) { r.Fallback = d.limit(v) },
		"sync":           func(v value) { r.Sync = policy.Sync(strings.ToLower(d.text(v))) },
	})
	return r
}

func (d *decoder) match(v value) policy.Match {
	m := policy.Match{}
	for _, e := range d.entries(v, policy.CanonicalName) {
		m[e.name] = d.texts(d.child(v, e))
	}
	return m
}

func (d *decoder) limit(v value) weir.Limit {
	l, err := weir.ParseLimit(d.text(v))
	if err != nil {
		d.failf(v, "%w", err)
	}
	return l
}

func (d *decoder) costs(v value) []policy.Cost {
	if v.node.Kind == yaml.ScalarNode {
		return []policy.Cost{d.cost(v)}
	}
	return listOf(d, v, func(item value) policy.Cost {
		var (
			cost  policy.Cost
			match policy.Match
			given bool
		)
		d.object(item, fields{
			"match": func(v value) { match = d.match(v) },
			"cost":  func(v value) { cost, given = d.cost(v), true },
		})
		if !given {
			d.failf(item, "the entry needs a cost")
		}
		cost.Match = match
		return cost
	})
}

// cost reads a number or, if it does not start like one, an attribute's name.
func (d *decoder) cost(v value) policy.Cost {
	text := d.text(v)
	if text != "" && !strings.ContainsAny(text[:1], "+-.0123456789") {
		return policy.Cost{Attribute: text}
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil {
		d.failf(v, "%.64q is neither a whole number, such as 2000, nor an attribute", text)
	}
	return policy.Cost{Amount: n}
}

// duration reads a span as Go writes it (1m30s) or as a limit's period is written (15min).
func (d *decoder) duration(v value) time.Duration {
	text := d.text(v)
	if span, err := time.ParseDuration(text); err == nil {
		return span
	}
	l, err := weir.ParseLimit("1/" + text + " sliding-log")
	if err != nil {
		d.failf(v, "%.64q is not a span of time, such as 500ms, 2s or 15min", text)
		return 0
	}
	return l.Period()
}
