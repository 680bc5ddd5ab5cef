package ipaddr

import (
	"fmt"
	"net/netip"
	"slices"
	"sort"
	"strings"
)

// A Set is a set of address ranges. The zero value is empty.
type Set struct {
	prefixes []netip.Prefix // sorted and disjoint
	// In a large set, before[n] counts the IPv4 prefixes whose first 16 bits are below n.
	before []int32
	filter *filter // nil unless the set is huge
}

var (
	loopbackRanges = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
	privateRanges  = []netip.Prefix{
		netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("172.16.0.0/12"),
		netip.MustParsePrefix("192.168.0.0/16"), netip.MustParsePrefix("fc00::/7"),
	}
)

// AppendRange reads an address, a CIDR range, "loopback", or "private", which includes loopback.
func AppendRange(dst []netip.Prefix, text string) ([]netip.Prefix, error) {
	text = strings.TrimSpace(text)
	switch {
	case strings.EqualFold(text, "loopback"):
		return append(dst, loopbackRanges...), nil
	case strings.EqualFold(text, "private"):
		return append(append(dst, loopbackRanges...), privateRanges...), nil
	}
	prefix, err := parsePrefix(text)
	if err != nil {
		return nil, fmt.Errorf("%.64q is not an address, a range such as 203.0.113.0/24, private or loopback", text)
	}
	return append(dst, Canonical(prefix)), nil
}

func parsePrefix(text string) (netip.Prefix, error) {
	if strings.Contains(text, "/") {
		return netip.ParsePrefix(text)
	}
	addr, err := netip.ParseAddr(text)
	return netip.PrefixFrom(addr, addr.BitLen()), err
}

// Canonical returns a range as a [Set] takes it: masked, and as IPv4 if it is IPv4-mapped.
func Canonical(prefix netip.Prefix) netip.Prefix {
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked()
}

// NewSet returns the set of all these ranges. It takes over the slice.
func NewSet(all []netip.Prefix) Set {
	// Two prefixes are disjoint or nested, and the outer one sorts first.
	slices.SortFunc(all, netip.Prefix.Compare)
	outer := all[:0]
	for _, p := range all {
		if len(outer) == 0 || !outer[len(outer)-1].Contains(p.Addr()) {
			outer = append(outer, p)
		}
	}
	s := Set{prefixes: outer}
	if len(outer) > ManyRanges {
		s.before = make([]int32, 1<<16+1)
		for _, p := range outer {
			if p.Addr().Is4() {
				s.before[first16(p.Addr())+1]++
			}
		}
		for n := range 1 << 16 {
			s.before[n+1] += s.before[n]
		}
	}
	if len(outer) > hugeSet {
		s.filter = newFilter(outer)
	}
	return s
}

// ManyRanges is the size from which a Set keeps a table that speeds up its search.
const ManyRanges = 1024

func first16(addr netip.Addr) int {
	b := addr.As4()
	return int(b[0])<<8 | int(b[1])
}

// Prefixes returns the ranges, sorted and disjoint. They are read-only.
func (s Set) Prefixes() []netip.Prefix { return s.prefixes }

// Contains reports whether addr is in the set, whatever its zone or IPv4 mapping.
func (s Set) Contains(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	if s.filter != nil && !s.filter.mayHave(addr) {
		return false
	}
	near := s.prefixes
	if s.before != nil && addr.Is4() {
		n := first16(addr)
		near = near[max(s.before[n]-1, 0):s.before[n+1]]
	}
	i := LastStartingBy(near, addr)
	return i >= 0 && near[i].Contains(addr)
}

// LastStartingBy returns the index of the last of the sorted prefixes that starts at or before addr, or -1.
func LastStartingBy(prefixes []netip.Prefix, addr netip.Addr) int {
	return sort.Search(len(prefixes), func(i int) bool { return addr.Less(prefixes[i].Addr()) }) - 1
}
