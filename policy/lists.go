package policy

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir/internal/ipaddr"
)

// An AddressList is a set of address ranges. It never changes, so rules and policies share it.
type AddressList struct{ set ipaddr.Set }

// NewAddressList returns the list of these ranges, less any that is not valid. It takes over the slice.
func NewAddressList(ranges []netip.Prefix) *AddressList {
	ranges = slices.DeleteFunc(ranges, func(p netip.Prefix) bool { return !p.IsValid() })
	for i, p := range ranges {
		ranges[i] = ipaddr.Canonical(p)
	}
	return &AddressList{ipaddr.NewSet(ranges)}
}

// Len returns the number of ranges, not counting those that lie within another.
func (l *AddressList) Len() int { return len(l.set.Prefixes()) }

// listName returns the NAME of a value list.NAME.
func listName(value string) (name string, ok bool) {
	prefix, name, dotted := strings.Cut(strings.TrimSpace(value), ".")
	return name, dotted && strings.EqualFold(prefix, "list")
}

// useLists gives cond the lists that its values name.
func (c *compiler) useLists(field string, cond *condition, values []string) error {
	for i, v := range values {
		name, isList := listName(v)
		if !isList {
			continue
		}
		field, list := fmt.Sprintf("%s[%d]", field, i), c.list(name)
		switch {
		case cond.Kind != KindIP && list != nil:
			return configErrorf(field, "%s is a list of addresses; match it on ip", v)
		case cond.Kind != KindIP: // text, such as the host list.example.com
		case len(c.cfg.Lists) == 0:
			return configErrorf(field, "the policy has no lists; add one, as in lists: {%.64s: addresses.txt}", name)
		case list == nil:
			return &ConfigError{
				Field: field, Err: fmt.Errorf("there is no list named %.64q", name),
				Unknown: name, Known: slices.Sorted(maps.Keys(c.cfg.Lists)),
			}
		default:
			cond.lists = append(cond.lists, list)
		}
	}
	return nil
}

func (c *compiler) list(name string) *AddressList {
	if list := c.cfg.Lists[name]; list != nil {
		return list
	}
	return c.cfg.Lists[strings.ToLower(name)]
}

// hasAddress reports whether addr is in one of c's ranges or lists.
func (c *condition) hasAddress(addr netip.Addr) bool {
	for _, list := range c.lists {
		if list.set.Contains(addr) {
			return true
		}
	}
	return c.ranges.Contains(addr)
}
