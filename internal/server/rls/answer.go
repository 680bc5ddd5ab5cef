package rls

import (
	"slices"
	"strconv"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

type descriptorStatus = rlsv3.RateLimitResponse_DescriptorStatus

// merge returns the verdict on a whole call from those on its parts.
func merge(verdicts []*policy.Verdict) *policy.Verdict {
	if len(verdicts) == 1 {
		return verdicts[0]
	}
	whole := &policy.Verdict{Allowed: true}
	for _, v := range verdicts {
		if v == nil {
			continue
		}
		whole.Limits, whole.Degraded = append(whole.Limits, v.Limits...), append(whole.Degraded, v.Degraded...)
		if !v.Allowed && (whole.Allowed || v.Never != nil || whole.Never == nil && v.RetryAfter > whole.RetryAfter) {
			whole.Allowed, whole.RefusedBy, whole.Response = false, v.RefusedBy, v.Response
			whole.Never, whole.RetryAfter = v.Never, v.RetryAfter
		}
	}
	return whole
}

func (s *ruleSet) answer(call *rlsv3.RateLimitRequest, parts []part, verdicts []*policy.Verdict) *rlsv3.RateLimitResponse {
	v := merge(verdicts)
	answer := &rlsv3.RateLimitResponse{OverallCode: rlsv3.RateLimitResponse_OK, ResponseHeadersToAdd: headersOf(v)}
	switch {
	case !v.Allowed:
		answer.OverallCode = rlsv3.RateLimitResponse_OVER_LIMIT
		if v.Response != nil {
			answer.RawBody = []byte(v.Response.Body)
		}
	case len(v.Degraded) > 0:
		answer.RequestHeadersToAdd = []*corev3.HeaderValue{{Key: strings.ToLower(weirhttp.HeaderDegraded), Value: strings.Join(v.Degraded, ", ")}}
	}
	answer.Statuses = make([]*descriptorStatus, len(call.Descriptors))
	for i, d := range call.Descriptors {
		var tightest *policy.Standing
		for j := range parts {
			if verdicts[j] != nil && slices.Contains(parts[j].descriptors, d) {
				tightest = s.tightestFor(&parts[j], d, verdicts[j])
			}
		}
		answer.Statuses[i] = statusOf(tightest, v)
	}
	return answer
}

// tightestFor returns the standing that speaks for d, or nil. A rule concerns those of p's
// descriptors that supply a part of its key or match or, if there are none, all of them.
func (s *ruleSet) tightestFor(p *part, d *descriptor, v *policy.Verdict) (tightest *policy.Standing) {
	for i := range v.Limits {
		standing := &v.Limits[i]
		if !standing.Shown && !standing.Refused || tightest != nil && !tighter(standing, tightest, v) {
			continue
		}
		if reads := s.rules[standing.Index].reads; len(p.descriptors) == 1 || supplied(reads, d) > 0 || supplied(reads, p.descriptors...) == 0 {
			tightest = standing
		}
	}
	return tightest
}

func tighter(a, b *policy.Standing, v *policy.Verdict) bool {
	switch {
	case a.Refused != b.Refused:
		return a.Refused
	case a.Refused:
		return a.Rule == v.RefusedBy || b.Rule != v.RefusedBy && a.RetryAfter > b.RetryAfter
	}
	return a.Remaining < b.Remaining
}

func statusOf(s *policy.Standing, v *policy.Verdict) *descriptorStatus {
	status := &descriptorStatus{Code: rlsv3.RateLimitResponse_OK}
	if s == nil {
		return status
	}
	if s.Shown {
		status.CurrentLimit, status.LimitRemaining = CurrentLimit(s.Rule, s.Limit), Clamp(s.Remaining)
	}
	if !s.Refused {
		status.DurationUntilReset = &durationpb.Duration{Seconds: Seconds(s.ResetAfter)}
		return status
	}
	status.Code = rlsv3.RateLimitResponse_OVER_LIMIT
	if v.Never == nil { // Envoy makes its Retry-After of this
		status.DurationUntilReset = &durationpb.Duration{Seconds: max(Seconds(s.RetryAfter), 1)}
	}
	return status
}

func headersOf(v *policy.Verdict) []*corev3.HeaderValue {
	var headers []*corev3.HeaderValue
	if s := v.Tightest(); s != nil {
		headers = []*corev3.HeaderValue{
			number("x-ratelimit-limit", s.Limit.Capacity()), number("x-ratelimit-remaining", s.Remaining), number("x-ratelimit-reset", resetTime(s)),
		}
	}
	if !v.Allowed && v.Never == nil {
		headers = append(headers, number(retryAfter, max(Seconds(v.RetryAfter), 1)))
	}
	return headers
}

// resetTime returns the Unix second by which s is whole again.
func resetTime(s *policy.Standing) int64 {
	reset := time.Now().Add(s.ResetAfter)
	if start, _ := s.Limit.Window(reset); !start.IsZero() && s.Limit.Period()%time.Second == 0 {
		return reset.Round(time.Second).Unix() // a window ends on the second, and the store read its clock a moment ago
	}
	return reset.Add(time.Second - 1).Unix()
}

const retryAfter = "retry-after"

func number(header string, n int64) *corev3.HeaderValue {
	return &corev3.HeaderValue{Key: header, Value: strconv.FormatInt(n, 10)}
}

// unjudged refuses a call, with the reason for the client. With no retrySeconds, no wait will help.
func unjudged(call *rlsv3.RateLimitRequest, reason string, retrySeconds int64) *rlsv3.RateLimitResponse {
	status := &descriptorStatus{Code: rlsv3.RateLimitResponse_OVER_LIMIT}
	answer := &rlsv3.RateLimitResponse{
		OverallCode: status.Code, RawBody: []byte(reason + "\n"),
		Statuses: slices.Repeat([]*descriptorStatus{status}, len(call.Descriptors)),
	}
	if retrySeconds > 0 {
		status.DurationUntilReset = &durationpb.Duration{Seconds: retrySeconds}
		answer.ResponseHeadersToAdd = []*corev3.HeaderValue{number(retryAfter, retrySeconds)}
	}
	return answer
}
