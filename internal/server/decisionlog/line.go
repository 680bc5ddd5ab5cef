package decisionlog

import (
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/roundup"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/policy"
)

// maxValue bounds the text that a client can put in a field other than the path.
const maxValue = 256

// appendLine appends a decision as one line of JSON. s is the standing that explains it, or nil.
func appendLine(b []byte, r policy.RequestView, v *policy.Verdict, outcome server.Outcome, s *policy.Standing) []byte {
	b = v.Time().UTC().AppendFormat(append(b, `{"time":"`...), time.RFC3339Nano)
	b = appendField(append(b, '"'), "decision", string(outcome))
	switch {
	case s != nil:
		b = appendField(b, "rule", s.Rule)
		b = appendField(b, "key", policyaccess.Of(v.Policy()).MaskKey(s.Rule, s.Key))
		b = appendCounts(b, s)
	case outcome == server.Blocked:
		b = appendField(b, "rule", v.RefusedBy)
		b = appendField(b, "key", v.BlockedCaller)
	}
	if outcome == server.Shadowed {
		b = append(b, `,"shadowed":[`...)
		for _, rule := range v.Shadowed {
			b = append(appendString(b, rule), ',')
		}
		b[len(b)-1] = ']'
	}
	if addr := r.Addr(); addr.IsValid() {
		b = append(addr.WithZone("").AppendTo(append(b, `,"ip":"`...)), '"')
	}
	b = appendField(b, "method", shorten(r.Method()))
	b = appendField(b, "path", r.Path())
	b = appendField(b, "request_id", shorten(r.ID()))
	b = append(b, `,"rule_inputs":{`...) // weir replay knows the log by this, so it is there even if empty
	r.Inputs(func(name, masked string) { b = appendField(b, name, shorten(masked)) })
	return append(b, "}}\n"...)
}

func appendCounts(b []byte, s *policy.Standing) []byte {
	if s.Limit.Count() == 0 { // it is blocked or unlimited
		return b
	}
	b = strconv.AppendInt(append(b, `,"cost":`...), s.Cost, 10)
	b = strconv.AppendInt(append(b, `,"used":`...), s.Used, 10)
	b = strconv.AppendInt(append(b, `,"limit":`...), s.Limit.Capacity(), 10)
	if s.RetryAfter > 0 {
		b = strconv.AppendInt(append(b, `,"retry_after_ms":`...), roundup.Millis(s.RetryAfter), 10)
	}
	if s.BlockedFor > 0 {
		b = strconv.AppendInt(append(b, `,"blocked_for_ms":`...), roundup.Millis(s.BlockedFor), 10)
	}
	return b
}

// appendField adds a member to an open object, unless its value is empty.
func appendField(b []byte, name, value string) []byte {
	if value == "" {
		return b
	}
	if b[len(b)-1] != '{' {
		b = append(b, ',')
	}
	return appendString(append(appendString(b, name), ':'), value)
}

func appendString(b []byte, text string) []byte {
	b, _ = jsontext.AppendQuote(b, text) // it replaces what is not UTF-8
	return b
}

func shorten(text string) string {
	if len(text) > maxValue {
		return text[:maxValue] + "…"
	}
	return text
}
