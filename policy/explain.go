package policy

import "context"

// An Explanation says what a request would meet.
type Explanation struct {
	// Verdict is what a peek answers.
	Verdict *Verdict
	// Rules has an entry for every rule, in the policy's order.
	Rules []Finding
}

// A Finding says what one rule makes of a request.
type Finding struct {
	Rule string
	// Standing is the rule's entry in the verdict, or nil if it does not apply.
	Standing *Standing
	// Reason says in words why it does not apply or, if it does, where its limit comes from.
	Reason string
}

// Explain judges a request as a peek, and says why each rule applies or not. Its errors are those of [Policy.Decide].
func (p *Policy) Explain(ctx context.Context, src Source, req Request) (*Explanation, error) {
	return &Explanation{}, nil
}

// Usage returns where a caller stands under each keyed rule whose key the request has (or that counts it
// by ip), whatever the rule's match on path or method. Only standings that are Shown are returned. It charges nothing.
func (p *Policy) Usage(ctx context.Context, src Source) ([]Standing, error) { return nil, nil }
