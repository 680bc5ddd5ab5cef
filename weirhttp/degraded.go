package weirhttp

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir/internal/header"
)

// HeaderDegraded names the degrade rules that a request did not fit. [Enforce] sets
// it on the request and on the answer, and drops one that the client sent.
const HeaderDegraded = "Weir-Degraded"

// cgiDegraded is the same header to servers that turn names into variables.
const cgiDegraded = "Weir_degraded"

// markDegraded has the request and its answer name rules, and no others.
func (x *exchange) markDegraded(rules []string) {
	h := x.request.Header
	if len(rules) == 0 && h[HeaderDegraded] == nil && h[cgiDegraded] == nil {
		return
	}
	outer, _ := VerdictFrom(x.ctx.Context)
	rules = slices.Concat(outer.Degraded, rules)
	h = x.ownHeader()
	delete(h, HeaderDegraded)
	delete(h, cgiDegraded)
	if len(rules) == 0 {
		return
	}
	names := strings.Join(rules, ", ")
	h.Set(HeaderDegraded, names)
	x.writer.degraded = &names
	x.ctx.verdict.setDegraded(rules)
	// A proxy drops the headers that Connection lists.
	options := strings.Split(strings.Join(h["Connection"], ","), ",")
	isOurs := func(option string) bool { return strings.EqualFold(header.TrimSpace(option), HeaderDegraded) }
	if slices.ContainsFunc(options, isOurs) {
		h.Set("Connection", strings.Join(slices.DeleteFunc(options, isOurs), ","))
	}
}

// ownHeader gives the handler's request a header that can be changed: the
// original is the caller's.
func (x *exchange) ownHeader() http.Header {
	h := make(http.Header, len(x.request.Header)+1)
	maps.Copy(h, x.request.Header)
	x.request.Header = h
	return h
}
