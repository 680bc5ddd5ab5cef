package dashboard

import (
	"cmp"
	"strings"

	"github.com/weir/weir/policy"
)

// exampleValues are for the attributes that cannot have just any value.
var exampleValues = map[string]string{
	"ip": "203.0.113.9", "network": "203.0.113.0/24", "method": "POST", "host": "example.com", "path": "/orders",
	"country": "NL",
}

// exampleLookup returns a line that names a caller under the first of rules that has a key, or "" if none has.
func exampleLookup(rules []policy.Rule) string {
	for _, r := range rules {
		var pairs []string
		for _, name := range r.Key {
			pairs = append(pairs, name+"="+cmp.Or(exampleValues[policy.CanonicalName(name)], "acme"))
		}
		if pairs != nil {
			return strings.Join(pairs, " ")
		}
	}
	return ""
}
