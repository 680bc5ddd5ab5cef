package policyfile

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/shed"
)

func (d *decoder) config(root *yaml.Node) (cfg policy.Config) {
	top := d.At("", root.Line, root)
	cfg.Normalizers = normalizer
	d.Object(top, fields{
		"trusted_proxies":  func(v value) { cfg.TrustedProxies = d.Texts(v) },
		"client_ip_header": func(v value) { cfg.ClientIPHeader = d.Text(v) },
		"geoip":            func(v value) { cfg.Country = d.geoip(v) },
		"jwt":              func(v value) { cfg.JWT = d.jwt(v) },
		"clients":          func(v value) { cfg.Client = d.clients(v) },
		"llm":              func(v value) { cfg.LLM = d.llm(v) },
		"attributes":       func(v value) { cfg.Attributes = yamlfile.MapOf[string](d.Decoder, v, policy.CanonicalName, d.Texts) },
		"lists":            func(v value) { cfg.Lists = yamlfile.MapOf[string](d.Decoder, v, strings.ToLower, d.addressList) },
		"upstreams":        func(v value) { cfg.Upstreams = yamlfile.ListOf(d.Decoder, v, d.upstream) },
		"rules":            func(v value) { cfg.Rules = yamlfile.ListOf(d.Decoder, v, d.rule) },
		"shed":             func(v value) { cfg.Shed = d.shedder(v) },
		"alerts":           func(v value) { cfg.Alerts = d.alerts(v) },
	})
	if cfg.Rules == nil {
		d.Failf(top, "a policy needs rules; to limit nothing, write rules: []")
	}
	return cfg
}

// shedSettings is the shedder's key in [parts], so that what it has learned survives a reload.
type shedSettings struct{}

func (d *decoder) shedder(v value) *shed.Shedder {
	if v.Node.Kind != yaml.MappingNode || len(v.Node.Content) > 0 {
		d.Failf(v, "it has no settings; write shed: {} to shed load, or leave it out")
	}
	return reuse(d, v, shedSettings{}, func() (*shed.Shedder, error) { return shed.New(), nil })
}

func (d *decoder) upstream(v value) (u policy.Upstream) {
	d.Object(v, fields{
		"match":       func(v value) { u.Match = d.match(v) },
		"url":         func(v value) { u.URL = d.Text(v) },
		"provider":    func(v value) { u.Provider = d.Text(v) },
		"set_headers": func(v value) { u.SetHeaders = yamlfile.MapOf[string](d.Decoder, v, strings.ToLower, d.expanded) },
		"anonymous":   func(v value) { u.Anonymous = d.Boolean(v) },
	})
	return u
}

func (d *decoder) rule(v value) (r policy.Rule) {
	var amounts []value // the costs that are numbers
	d.Object(v, fields{
		"name":       func(v value) { r.Name = d.Text(v) },
		"match":      func(v value) { r.Match = d.match(v) },
		"unless":     func(v value) { r.Unless, r.UnlessAny = d.unless(v) },
		"key":        func(v value) { r.Key = d.Texts(v) },
		"normalize":  func(v value) { r.Normalize = d.Text(v) },
		"on_missing": func(v value) { r.OnMissing = policy.OnMissing(strings.ToLower(d.Text(v))) },

		"limit":      func(v value) { r.Limit = d.limit(v) },
		"plans":      func(v value) { r.Plans = yamlfile.MapOf[string](d.Decoder, v, strings.ToLower, d.limit) },
		"limit_from": func(v value) { r.LimitFrom = d.Text(v) },
		"reserve": func(v value) {
			r.Reserve = yamlfile.MapOf[policy.Priority](d.Decoder, v, strings.ToLower, d.percentage)
		},

		"cost":      func(v value) { r.Cost = d.costs(v, &amounts) },
		"settle":    func(v value) { r.Settle = strings.Join(d.Texts(v), ", ") },
		"refund_if": func(v value) { r.RefundIf = d.match(v) },

		"action":    func(v value) { r.Action = policy.Action(strings.ToLower(d.Text(v))) },
		"max_delay": func(v value) { r.MaxDelay = d.duration(v) },
		"block_for": func(v value) { r.BlockFor, r.ThenBlockFor = d.blockFor(v) },
		"response":  func(v value) { r.Response = d.response(v) },
		"headers":   func(v value) { r.HideHeaders = !d.Boolean(v) },

		"on_store_error": func(v value) { r.OnStoreError = weir.FailureMode(strings.ToLower(d.Text(v))) },
		"fallback":       func(v value) { r.Fallback = d.limit(v) },
		"sync":           func(v value) { r.Sync = policy.Sync(strings.ToLower(d.Text(v))) },
		"sync_every":     func(v value) { r.SyncEvery = d.positiveDuration(v) },

		"history":  func(v value) { r.History = d.positiveDuration(v) },
		"alert_at": func(v value) { r.AlertAt = yamlfile.OneOrList(d.Decoder, v, d.percentage) },
	})
	d.checkUnits(v, &r, amounts)
	return r
}

func (d *decoder) blockFor(v value) (first time.Duration, then []time.Duration) {
	lengths := yamlfile.OneOrList(d.Decoder, v, d.duration)
	if len(lengths) == 0 {
		d.Failf(v, "the list is empty; give lengths, as in [1min, 15min, 24h]")
		return 0, nil
	}
	return lengths[0], append(then, lengths[1:]...)
}

// checkUnits makes sure that nobody takes dollars for millionths of one, or the other way round.
func (d *decoder) checkUnits(v value, r *policy.Rule, amounts []value) {
	dollars := r.Limit.InDollars() || slices.ContainsFunc(slices.Collect(maps.Values(r.Plans)), weir.Limit.InDollars)
	if last := len(r.Cost) - 1; dollars && (last < 0 || len(r.Cost[last].Match) > 0) {
		d.Failf(v, "a limit in dollars needs a cost for every request, such as cost: llm.cost or cost: $0.04")
	}
	for _, amount := range amounts {
		if text := d.Text(amount); text != "0" && strings.HasPrefix(text, "$") != dollars {
			d.Failf(amount, "a cost is in dollars, as in $0.04, if the rule's limit is, and only then")
		}
	}
}

func (d *decoder) response(v value) *policy.Response {
	var r policy.Response
	d.Object(v, fields{
		"status": func(v value) {
			r.Status, _ = strconv.Atoi(d.Text(v))
			if r.Status == 0 {
				d.Failf(v, "%.64q is not an HTTP status, such as 503", v.Node.Value)
			}
		},
		"body": func(v value) {
			d.Is(v, yaml.ScalarNode, "text (put JSON in quotes)")
			r.Body = v.Node.Value
		},
		"headers": func(v value) { r.Headers = yamlfile.MapOf[string](d.Decoder, v, strings.ToLower, d.Text) },
	})
	return &r
}

func (d *decoder) costs(v value, amounts *[]value) []policy.Cost {
	if v.Node.Kind == yaml.ScalarNode {
		return []policy.Cost{d.cost(v, amounts)}
	}
	return yamlfile.ListOf(d.Decoder, v, func(item value) policy.Cost {
		var (
			cost  policy.Cost
			match policy.Match
			given bool
		)
		d.Object(item, fields{
			"match": func(v value) { match = d.match(v) },
			"cost":  func(v value) { cost, given = d.cost(v, amounts), true },
		})
		if !given {
			d.Failf(item, "the entry needs a cost")
		}
		cost.Match = match
		return cost
	})
}

// cost reads a number, which it adds to amounts, or else an attribute's name.
func (d *decoder) cost(v value, amounts *[]value) policy.Cost {
	text := d.Text(v)
	if text != "" && !strings.ContainsAny(text[:1], "$+-.0123456789") {
		return policy.Cost{Attribute: text}
	}
	*amounts = append(*amounts, v)
	if strings.HasPrefix(text, "$") {
		l, err := weir.ParseLimit(text + "/day")
		if err != nil {
			d.Failf(v, "%.64q is not an amount of dollars, such as $0.04", text)
		}
		return policy.Cost{Amount: l.Count()}
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil {
		d.Failf(v, "%.64q is neither a whole number, such as 2000, nor an attribute", text)
	}
	return policy.Cost{Amount: n}
}
