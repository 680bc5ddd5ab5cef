package weirhttp

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir/internal/exchange"
)

// HeaderDegraded names the degrade rules that a request did not fit. [Enforce] sets
// it on the request and on the answer, and drops one that the client sent.
const HeaderDegraded = exchange.HeaderDegraded

// cgiDegraded is the same header to servers that turn names into variables.
const cgiDegraded = "Weir_degraded"

// markDegraded sets the header, on the request and its answer, to rules and those of any outer middleware.
func (s *requestState) markDegraded(rules []string) {
	h := s.request.Header
	if len(rules) == 0 && h[HeaderDegraded] == nil && h[cgiDegraded] == nil {
		return
	}
	outer, _ := VerdictFrom(s.ctx.Context)
	rules = slices.Concat(outer.Degraded, rules)
	h = s.copyHeader()
	delete(h, HeaderDegraded)
	delete(h, cgiDegraded)
	if len(rules) == 0 {
		return
	}
	names := strings.Join(rules, ", ")
	h.Set(HeaderDegraded, names)
	s.writer.degraded = &names
	whole := s.ctx.verdict.expand()
	whole.Degraded = rules
	s.ctx.verdict.rare = &whole
	keepThroughProxy(h, HeaderDegraded)
}

// copyHeader gives the handler's request a header that can be changed: the
// original is the caller's.
func (s *requestState) copyHeader() http.Header {
	h := make(http.Header, len(s.request.Header)+1)
	maps.Copy(h, s.request.Header)
	s.request.Header = h
	return h
}
