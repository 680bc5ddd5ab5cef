package header

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/dunglas/httpsfv"
)

// AddTo puts f in h, beside any rate limit headers that a handler or upstream set.
// refused says that f describes a refusal.
func (f *Fields) AddTo(h http.Header, status int, refused bool) {
	first, last := Limit, Policy
	if f[Limit] == "" {
		first = Standing
	}
	if f[Standing] == "" || status/100 == 3 { // a client might put off following a redirect
		last = Reset
	}
	if first > last {
		return
	}
	if canonicalizeExisting(h) {
		if first == Standing || f.yieldsTo(h, refused) {
			first = Standing
		} else {
			// These would describe the set that is being replaced.
			h.Del("X-RateLimit-Used")
			h.Del("X-RateLimit-Resource")
		}
		hasLists := h[FieldNames[Standing]] != nil || h[FieldNames[Policy]] != nil
		if last == Policy && hasLists {
			f.joinLists(h)
			last = Reset
		}
	}
	for i := first; i <= last; i++ {
		h[FieldNames[i]] = f[i : i+1 : i+1]
	}
}

// canonicalizeExisting gives the rate limit headers in h their canonical names, and reports whether there are any.
func canonicalizeExisting(h http.Header) (found bool) {
	if len(h) == 0 {
		return false
	}
	for key, values := range h {
		if len(key) < len("RateLimit") || key[0]|0x20 != 'x' && key[0]|0x20 != 'r' { // 0x20 makes a letter lower case
			continue
		}
		for _, name := range &FieldNames {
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
func (f *Fields) yieldsTo(h http.Header, refused bool) bool {
	theirs, err := strconv.ParseFloat(TrimSpace(h.Get(FieldNames[Remaining])), 64)
	ours, _ := strconv.ParseFloat(f[Remaining], 64)
	// Some servers send -1 for "no limit".
	return err == nil && theirs >= 0 && (theirs < ours || theirs == ours && !refused)
}

// joinLists appends f's items to the IETF fields in h. A name may stand only once in
// a field, so ours gets a number if it is taken. Fields in the form of an early draft
// are left as they are: joined, no client could read them.
func (f *Fields) joinLists(h http.Header) {
	taken := map[string]bool{}
	var theirs, ours [FieldCount]httpsfv.List
	for i := Standing; i <= Policy; i++ {
		var ok bool
		theirs[i], ok = parseNamedList(h[FieldNames[i]], taken)
		if !ok {
			return
		}
		ours[i], ok = parseNamedList(f[i:i+1], map[string]bool{})
		if !ok {
			return
		}
	}
	for n, member := range ours[Standing] {
		rule := member.(httpsfv.Item).Value.(string)
		name := rule
		for suffix := 2; taken[strings.ToLower(name)]; suffix++ {
			name = rule + "-" + strconv.Itoa(suffix)
		}
		taken[strings.ToLower(name)] = true
		for i := Standing; i <= Policy; i++ {
			theirs[i] = append(theirs[i], httpsfv.Item{Value: name, Params: ours[i][n].(httpsfv.Item).Params})
		}
	}
	for i := Standing; i <= Policy; i++ {
		if joined, err := httpsfv.Marshal(theirs[i]); err == nil {
			h[FieldNames[i]] = []string{joined}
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
