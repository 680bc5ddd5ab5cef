package api

import (
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
)

// needs is the answer of /v1/needs: what the policy reads of a request and its response.
type needs struct {
	// Version has a short digest of each thing that a check has to include.
	// So any server can tell whether a caller that followed other needs has sent enough.
	// After "~" comes a digest of the rest, so that a caller hears of any change.
	Version         string   `json:"version"`
	Headers         []string `json:"headers"`
	Query           bool     `json:"query"`
	Body            []string `json:"body"`
	MaxBodyBytes    int64    `json:"max_body_bytes"`
	ResponseHeaders []string `json:"response_headers"`
	ResponseBody    []string `json:"response_body"`

	policy *policy.Policy
	text   []byte // as JSON
}

// answeringHeaders tell in which protocol a request is to be refused.
var answeringHeaders = []string{"content-type", "connect-protocol-version", "x-stainless-lang"}

func (a *api) needsOf(decider *exchange.Decider) *needs {
	n := a.latestNeeds.Load()
	if n == nil || n.policy != decider.Policy {
		n = newNeeds(decider.Policy, a.reading.BodyLimit(decider))
		a.latestNeeds.Store(n)
	}
	return n
}

func newNeeds(pol *policy.Policy, maxBody int64) *needs {
	// An operator can block by address and by host under any policy.
	n := &needs{policy: pol, Headers: append([]string{"host", policyaccess.Of(pol).ClientIPHeader()}, answeringHeaders...)}
	for _, a := range pol.Attributes() {
		n.add(a)
	}
	if n.Body != nil {
		n.Headers, n.Query, n.MaxBodyBytes = append(n.Headers, "content-encoding"), true, maxBody
	}
	if n.ResponseBody != nil {
		n.ResponseHeaders = append(n.ResponseHeaders, "content-type", "content-encoding")
	}
	n.Headers, n.ResponseHeaders = lowerCaseSet(n.Headers), lowerCaseSet(n.ResponseHeaders)

	included := slices.Clone(n.Headers)
	if n.Query {
		included = append(included, "?")
	}
	for i, name := range included {
		included[i] = digest([]byte(name))
	}
	n.Headers = lowerCaseSet(append(n.Headers, "x-request-id")) // for the decision log; no check fails for lack of it
	n.Version = strings.Join(included, ".") + "~" + digest(appendJSON(nil, n))
	n.text = appendJSON(nil, n)
	return n
}

func digest(text []byte) string {
	sum := sha256.Sum256(text)
	return base64.RawURLEncoding.EncodeToString(sum[:3])
}

func (n *needs) add(a *policy.Attribute) {
	switch {
	case a.Kind == policy.KindHeader:
		n.Headers = append(n.Headers, a.Field)
	case a.Kind == policy.KindBearer:
		n.Headers = append(n.Headers, "authorization")
	case a.Kind == policy.KindCookie:
		n.Headers = append(n.Headers, "cookie")
	case a.Kind == policy.KindPreflight:
		n.Headers = append(n.Headers, "origin", "access-control-request-method")
	case a.Kind == policy.KindQuery:
		n.Query = true
	case a.Kind == policy.KindBody:
		n.Body = append(n.Body, a.Field)
	case a.Name == "llm.model":
		n.Body = append(n.Body, "model")
		n.Headers = append(n.Headers, "upgrade", "anthropic-version", "x-goog-fieldmask")
	case a.Part == "header":
		n.ResponseHeaders = append(n.ResponseHeaders, a.Field)
	case a.Part == "body":
		n.ResponseBody = append(n.ResponseBody, a.Field)
	}
}

func lowerCaseSet(names []string) []string {
	for i, name := range names {
		names[i] = strings.ToLower(name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// areMetBy reports whether a check that followed the needs of some version includes all of these.
func (n *needs) areMetBy(version string) bool {
	followed := includedBy(version)
	return !slices.ContainsFunc(includedBy(n.Version), func(need string) bool { return !slices.Contains(followed, need) })
}

func includedBy(version string) []string {
	digests, _, _ := strings.Cut(version, "~")
	return strings.Split(digests, ".")
}

// appendTo adds the member "needs" to the JSON object that b ends with.
func (n *needs) appendTo(b []byte) []byte {
	return append(append(append(b[:len(b)-1], `,"needs":`...), n.text...), '}')
}

// largestCheck returns the most bytes of a check: it may bring a body, in base64, if a rule reads one.
func (n *needs) largestCheck() int64 {
	return maxCallBytes + int64(base64.StdEncoding.EncodedLen(int(n.MaxBodyBytes)))
}

// largestSettlement is the same for a settlement, and the body of its response.
func (n *needs) largestSettlement() int64 {
	if n.ResponseBody == nil {
		return maxCallBytes
	}
	return maxCallBytes + int64(base64.StdEncoding.EncodedLen(maxResponseBytes))
}
