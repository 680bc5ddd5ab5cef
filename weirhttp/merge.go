package weirhttp

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/policy"
)

// fields holds one answer's rate limit headers.
type fields header.Fields

func (f *fields) format(quotas []header.Quota, v *policy.Verdict, tightest *policy.Standing) {
	(*header.Fields)(f).Format(quotas, v, tightest)
}

// addTo puts f in h, beside any rate limit headers that a handler or upstream set.
// refused says that f describes a refusal.
func (f *fields) addTo(h http.Header, status int, refused bool) {
	if f[header.Limit] == "" {
		return
	}
	first, last := header.Limit, header.Policy
	if status/100 == 3 { // a client might put off following a redirect
		last = header.Reset
	}
	if gatherTheirs(h) {
		if f.yieldsTo(h, refused) {
			first = header.Standing
		} else {
			// These would describe the set that is being replaced.
			h.Del("X-RateLimit-Used")
			h.Del("X-RateLimit-Resource")
		}
		if last == header.Policy && (h[header.FieldNames[header.Standing]] != nil || h[header.FieldNames[header.Policy]] != nil) {
			f.joinLists(h)
			last = header.Reset
		}
	}
	for i := first; i <= last; i++ {
		h[header.FieldNames[i]] = f[i : i+1 : i+1]
	}
}

// gatherTheirs reports whether h has any of the headers, and moves those that
// were set under another spelling to the canonical one.
func gatherTheirs(h http.Header) (found bool) {
	if len(h) == 0 {
		return false
	}
	for key, values := range h {
		if len(key) < len("RateLimit") || key[0]|0x20 != 'x' && key[0]|0x20 != 'r' {
			continue
		}
		for _, name := range &header.FieldNames {
			if len(key) != len(name) || !strings.EqualFold(key, name) {
				continue
			}
			found = true
			if key != name {
				h[name] = slices.Concat(h[name], values)
				delete(h, key)
			}
		}
	}
	return found
}

// yieldsTo reports whether the X-RateLimit-* set in h is the tighter one.
func (f *fields) yieldsTo(h http.Header, refused bool) bool {
	theirs, err := strconv.ParseFloat(header.TrimSpace(h.Get(header.FieldNames[header.Remaining])), 64)
	ours, _ := strconv.ParseFloat(f[header.Remaining], 64)
	// Some servers send -1 for "no limit".
	return err == nil && theirs >= 0 && (theirs < ours || theirs == ours && !refused)
}

// joinLists appends f's items to the IETF fields in h. A name may stand only once in
// a field, so ours gets a number if it is taken. Fields in the form of an early draft
// are left as they are: joined, no client could read them.
func (f *fields) joinLists(h http.Header) {
	taken := map[string]bool{}
	var theirs, ours [header.FieldCount]httpsfv.List
	for i := header.Standing; i <= header.Policy; i++ {
		var ok bool
		if theirs[i], ok = parseNamedList(h[header.FieldNames[i]], taken); !ok {
			return
		}
		if ours[i], ok = parseNamedList(f[i:i+1], map[string]bool{}); !ok {
			return
		}
	}
	for n, member := range ours[header.Standing] {
		rule := member.(httpsfv.Item).Value.(string)
		name := rule
		for suffix := 2; taken[strings.ToLower(name)]; suffix++ {
			name = rule + "-" + strconv.Itoa(suffix)
		}
		taken[strings.ToLower(name)] = true
		for i := header.Standing; i <= header.Policy; i++ {
			theirs[i] = append(theirs[i], httpsfv.Item{Value: name, Params: ours[i][n].(httpsfv.Item).Params})
		}
	}
	for i := header.Standing; i <= header.Policy; i++ {
		if joined, err := httpsfv.Marshal(theirs[i]); err == nil {
			h[header.FieldNames[i]] = []string{joined}
		}
	}
}

// parseNamedList parses a list of policy names, and adds them to names in lower case.
func parseNamedList(lines []string, names map[string]bool) (httpsfv.List, bool) {
	list, err := httpsfv.UnmarshalList(lines)
	for _, member := range list {
		item, _ := member.(httpsfv.Item)
		switch name := item.Value.(type) {
		case string:
			names[strings.ToLower(name)] = true
		case httpsfv.Token:
			names[strings.ToLower(string(name))] = true
		default:
			return nil, false
		}
	}
	return list, err == nil
}
