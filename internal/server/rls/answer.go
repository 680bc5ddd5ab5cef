package rls

import (
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/policy"
)

const degradedHeader = "weir-degraded"

// fieldNames are in lower case, as Envoy wants them.
var fieldNames = func() (names [header.FieldCount]string) {
	for i, name := range header.FieldNames {
		names[i] = strings.ToLower(name)
	}
	return names
}()

// answer translates the verdict on a call's parts.
func (s *ruleSet) answer(call *rlsv3.RateLimitRequest, parts []part, x exchange.Exchange) *rlsv3.RateLimitResponse {
	v := x.Verdict
	statuses := make([]Status, len(call.Descriptors))
	for i, d := range call.Descriptors {
		statuses[i] = s.statusFor(d, parts, v)
	}
	response := NewResponse(!v.Allowed, statuses)

	header.ShowEachRuleOnce(v)
	var fields header.Fields
	x.LimitHeaders(&fields)
	response.ResponseHeadersToAdd = make([]*corev3.HeaderValue, 0, len(fields))
	for i, value := range fields {
		if value != "" {
			addHeader(response, fieldNames[i], value)
		}
	}
	if !v.Allowed {
		answer := x.Answer()
		explainRefusal(response, answer.RetryAfter, answer.RuleBody())
		for name, value := range answer.RuleHeaders() {
			name = strings.ToLower(name)
			response.ResponseHeadersToAdd = slices.DeleteFunc(response.ResponseHeadersToAdd,
				func(h *corev3.HeaderValue) bool { return h.Key == name })
			addHeader(response, name, value)
		}
	} else if len(v.Degraded) > 0 {
		response.RequestHeadersToAdd = []*corev3.HeaderValue{{Key: degradedHeader, Value: strings.Join(v.Degraded, ", ")}}
	}
	return response
}

// statusFor returns the status of the tightest rule that concerns d.
func (s *ruleSet) statusFor(d *descriptor, parts []part, v *policy.Verdict) Status {
	owner := slices.IndexFunc(parts, func(p part) bool { return slices.Contains(p.descriptors, d) })
	var tightest *policy.Standing
	for i := range v.Limits {
		standing := &v.Limits[i]
		visible := standing.Shown || standing.Refused
		if !visible || standing.Part != owner || !s.rules[standing.Index].concerns(d, &parts[owner]) {
			continue
		}
		if tightest == nil || statusOf(standing, v).Tighter(statusOf(tightest, v)) {
			tightest = standing
		}
	}
	if tightest == nil {
		return Status{Reset: NoReset}
	}
	status := statusOf(tightest, v)
	if status.Over && v.Never != nil {
		status.Reset = NoReset // even if it is another rule that no wait will satisfy
	}
	if tightest.Shown {
		status.Limit = CurrentLimit(tightest.Rule, tightest.Limit)
	} else {
		status.Remaining = 0
	}
	return status
}

// statusOf leaves out the Limit.
func statusOf(s *policy.Standing, v *policy.Verdict) Status {
	status := Status{Remaining: s.Remaining, Over: s.Refused, Reset: s.ResetAfter}
	switch {
	case s.Refused && v.Never != nil && s.Rule == v.RefusedBy:
		status.Reset = NoReset
	case s.Refused:
		status.Reset = s.RetryAfter
	}
	return status
}
