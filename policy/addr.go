package policy

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"sort"
	"strings"
)

// ParseAddr reads a client's address, with or without a port or brackets. The
// result has no zone, and an IPv4-mapped address comes back as IPv4.
func ParseAddr(s string) (netip.Addr, bool) {
	host, port := s, ""
	if strings.HasPrefix(s, "[") {
		end := strings.IndexByte(s, ']')
		if end < 0 {
			return netip.Addr{}, false
		}
		host, port = s[1:end], s[end+1:]
	} else if i := strings.IndexByte(s, ':'); i >= 0 && strings.IndexByte(s[i+1:], ':') < 0 {
		host, port = s[:i], s[i:]
	}
	if port != "" && !isPort(port) {
		return netip.Addr{}, false
	}
	addr, err := netip.ParseAddr(host)
	if err != nil {
		return netip.Addr{}, false
	}
	return addr.Unmap().WithZone(""), true
}

// parseIPv4 is ParseAddr in one pass for nearly every peer: an IPv4 address, perhaps
// with a port. For any other text, host is "".
func parseIPv4(s string) (addr netip.Addr, host string) {
	var all uint32
	at := 0
	for field := range 4 {
		if field > 0 {
			if at == len(s) || s[at] != '.' {
				return netip.Addr{}, ""
			}
			at++
		}
		start, n := at, uint32(0)
		for ; at < len(s) && s[at]-'0' <= 9 && n <= 255; at++ {
			n = 10*n + uint32(s[at]-'0')
		}
		if at == start || n > 255 || s[start] == '0' && at > start+1 {
			return netip.Addr{}, ""
		}
		all = all<<8 | n
	}
	if at < len(s) && !isPort(s[at:]) {
		return netip.Addr{}, ""
	}
	var octets [4]byte
	binary.BigEndian.PutUint32(octets[:], all)
	return netip.AddrFrom4(octets), s[:at]
}

func isPort(s string) bool { return s[0] == ':' && isDigits(s[1:]) }

func isDigits(s string) bool {
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return false
		}
	}
	return s != ""
}

// An AddrSet is a set of address ranges. The zero value is empty.
type AddrSet struct {
	prefixes []netip.Prefix // sorted and disjoint
	// In a large set, before[n] counts the IPv4 prefixes whose first 16 bits are below n.
	before []int32
}

var namedRanges = map[string][]string{
	"loopback": {"127.0.0.0/8", "::1"},
	"private":  {"127.0.0.0/8", "::1", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"},
}

// ParseAddrSet reads addresses, CIDR ranges and the words "loopback" and
// "private" (RFC 1918, RFC 4193 and loopback).
func ParseAddrSet(ranges ...string) (AddrSet, error) {
	var all []netip.Prefix
	for _, text := range ranges {
		var err error
		if all, err = appendRange(all, text); err != nil {
			return AddrSet{}, err
		}
	}
	return newAddrSet(all), nil
}

func appendRange(dst []netip.Prefix, text string) ([]netip.Prefix, error) {
	text = strings.TrimSpace(text)
	if named, ok := namedRanges[strings.ToLower(text)]; ok {
		set, err := ParseAddrSet(named...)
		return append(dst, set.prefixes...), err
	}
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return nil, fmt.Errorf("%q is not an address, a range such as 203.0.113.0/24, private or loopback", text)
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return append(dst, prefix.Masked()), nil
}

func newAddrSet(all []netip.Prefix) AddrSet {
	// Two prefixes are disjoint or nested, and the outer one sorts first.
	slices.SortFunc(all, netip.Prefix.Compare)
	outer := all[:0]
	for _, p := range all {
		if len(outer) == 0 || !outer[len(outer)-1].Contains(p.Addr()) {
			outer = append(outer, p)
		}
	}
	s := AddrSet{prefixes: outer}
	if len(outer) > manyRanges {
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
	return s
}

// manyRanges is where a table starts to be worth its memory.
const manyRanges = 1024

func first16(addr netip.Addr) int {
	b := addr.As4()
	return int(b[0])<<8 | int(b[1])
}

// Contains reports whether addr is in the set, whatever its zone or IPv4 mapping.
func (s AddrSet) Contains(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	near := s.prefixes
	if s.before != nil && addr.Is4() {
		n := first16(addr)
		near = near[max(s.before[n]-1, 0):s.before[n+1]]
	}
	i := lastStartingBy(near, addr)
	return i >= 0 && near[i].Contains(addr)
}

// lastStartingBy returns the index of the last of the sorted prefixes that starts at or before addr, or -1.
func lastStartingBy(prefixes []netip.Prefix, addr netip.Addr) int {
	return sort.Search(len(prefixes), func(i int) bool { return addr.Less(prefixes[i].Addr()) }) - 1
}
