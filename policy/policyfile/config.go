package policyfile

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/shed"
)

func (d *decoder) config(root *yaml.Node) (cfg policy.Config) {
	top := d.at("", root.Line, root)
	cfg.Normalizers = normalizer
	d.object(top, fields{
		"trusted_proxies":  func(v value) { cfg.TrustedProxies = d.texts(v) },
		"client_ip_header": func(v value) { cfg.ClientIPHeader = d.text(v) },
		"geoip":            func(v value) { cfg.Country = d.geoip(v) },
		"jwt":              func(v value) { cfg.JWT = d.jwt(v) },
		"clients":          func(v value) { cfg.Client = d.clients(v) },
		"llm":              func(v value) { cfg.LLM = d.llm(v) },
		"attributes":       func(v value) { cfg.Attributes = mapOf[string](d, v, policy.CanonicalName, d.texts) },
		"upstreams":        func(v value) { cfg.Upstreams = listOf(d, v, d.upstream) },
		"rules":            func(v value) { cfg.Rules = listOf(d, v, d.rule) },
		"shed":             func(v value) { cfg.Shed = d.shedder(v) },
		"alerts":           func(v value) { cfg.Alerts = d.alerts(v) },
	})
	if cfg.Rules == nil {
		d.failf(top, "a policy needs rules; to limit nothing, write rules: []")
	}
	return cfg
}

// shedSettings is the shedder's key in [parts], so that what it has learned survives a reload.
type shedSettings struct{}

func (d *decoder) shedder(v value) *shed.Shedder {
	if v.node.Kind != yaml.MappingNode || len(v.node.Content) > 0 {
		d.failf(v, "it has no settings; write shed: {} to shed load, or leave it out")
	}
	return reuse(d, v, shedSettings{}, func() (*shed.Shedder, error) { return shed.New(), nil })
}

func (d *decoder) upstream(v value) (u policy.Upstream) {
	d.object(v, fields{
		"match":       func(v value) { u.Match = d.match(v) },
		"url":         func(v value) { u.URL = d.text(v) },
		"provider":    func(v value) { u.Provider = d.text(v) },
		"set_headers": func(v value) { u.SetHeaders = mapOf[string](d, v, strings.ToLower, d.expanded) },
		"anonymous":   func(v value) { u.Anonymous = d.boolean(v) },
	})
	return u
}

func (d *decoder) rule(v value) (r policy.Rule) {
	var amounts []value // the costs that are numbers
	d.object(v, fields{
		"name":       func(v value) { r.Name = d.text(v) },
		"match":      func(v value) { r.Match = d.match(v) },
		"unless":     func(v value) { r.Unless, r.UnlessAny = d.unless(v) },
		"key":        func(v value) { r.Key = d.texts(v) },
		"normalize":  func(v value) { r.Normalize = d.text(v) },
		"on_missing": func(v value) { r.OnMissing = policy.OnMissing(strings.ToLower(d.text(v))) },

		"limit":      func(v value) { r.Limit = d.limit(v) },
		"plans":      func(v value) { r.Plans = mapOf[string](d, v, strings.ToLower, d.limit) },
		"limit_from": func(v value) { r.LimitFrom = d.text(v) },
		"reserve":    func(v value) { r.Reserve = mapOf[policy.Priority](d, v, strings.ToLower, d.percentage) },

		"cost":      func(v value) { r.Cost = d.costs(v, &amounts) },
		"settle":    func(v value) { r.Settle = strings.Join(d.texts(v), ", ") },
		"refund_if": func(v value) { r.RefundIf = d.match(v) },

		"action":    func(v value) { r.Action = policy.Action(strings.ToLower(d.text(v))) },
		"max_delay": func(v value) { r.MaxDelay = d.duration(v) },
		"block_for": func(v value) { r.BlockFor = d.duration(v) },
		"response":  func(v value) { r.Response = d.response(v) },
		"headers":   func(v value) { r.HideHeaders = !d.boolean(v) },

		"on_store_error": func(v value) { r.OnStoreError = weir.FailureMode(strings.ToLower(d.text(v))) },
		"fallback":       func(v value) { r.Fallback = d.limit(v) },
		"sync":           func(v value) { r.Sync = policy.Sync(strings.ToLower(d.text(v))) },
		"sync_every":     func(v value) { r.SyncEvery = d.positiveDuration(v) },

		"history":  func(v value) { r.History = d.positiveDuration(v) },
		"alert_at": func(v value) { r.AlertAt = oneOrList(d, v, d.percentage) },
	})
	d.checkUnits(v, &r, amounts)
	return r
}

// checkUnits makes sure that nobody takes dollars for millionths of one, or the other way round.
func (d *decoder) checkUnits(v value, r *policy.Rule, amounts []value) {
	dollars := r.Limit.InDollars() || slices.ContainsFunc(slices.Collect(maps.Values(r.Plans)), weir.Limit.InDollars)
	if last := len(r.Cost) - 1; dollars && (last < 0 || len(r.Cost[last].Match) > 0) {
		d.failf(v, "a limit in dollars needs a cost for every request, such as cost: llm.cost or cost: $0.04")
	}
	for _, amount := range amounts {
		if text := d.text(amount); text != "0" && strings.HasPrefix(text, "$") != dollars {
			d.failf(amount, "a cost is in dollars, as in $0.04, if the rule's limit is, and only then")
		}
	}
}

func (d *decoder) response(v value) *policy.Response {
	var r policy.Response
	d.object(v, fields{
		"status": func(v value) {
			r.Status, _ = strconv.Atoi(d.text(v))
			if r.Status == 0 {
				d.failf(v, "%.64q is not an HTTP status, such as 503", v.node.Value)
			}
		},
		"body": func(v value) {
			d.is(v, yaml.ScalarNode, "text (put JSON in quotes)")
			r.Body = v.node.Value
		},
		"headers": func(v value) { r.Headers = mapOf[string](d, v, strings.ToLower, d.text) },
	})
	return &r
}

func (d *decoder) costs(v value, amounts *[]value) []policy.Cost {
	if v.node.Kind == yaml.ScalarNode {
		return []policy.Cost{d.cost(v, amounts)}
	}
	return listOf(d, v, func(item value) policy.Cost {
		var (
			cost  policy.Cost
			match policy.Match
			given bool
		)
		d.object(item, fields{
			"match": func(v value) { match = d.match(v) },
			"cost":  func(v value) { cost, given = d.cost(v, amounts), true },
		})
		if !given {
			d.failf(item, "the entry needs a cost")
		}
		cost.Match = match
		return cost
	})
}

// cost reads a number, which it adds to amounts, or else an attribute's name.
func (d *decoder) cost(v value, amounts *[]value) policy.Cost {
	text := d.text(v)
	if text != "" && !strings.ContainsAny(text[:1], "$+-.0123456789") {
		return policy.Cost{Attribute: text}
	}
	*amounts = append(*amounts, v)
	if strings.HasPrefix(text, "$") {
		l, err := weir.ParseLimit(text + "/day")
		if err != nil {
			d.failf(v, "%.64q is not an amount of dollars, such as $0.04", text)
		}
		return policy.Cost{Amount: l.Count()}
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil {
		d.failf(v, "%.64q is neither a whole number, such as 2000, nor an attribute", text)
	}
	return policy.Cost{Amount: n}
}
