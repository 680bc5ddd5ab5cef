package ipaddr

import (
	"encoding/binary"
	"net/netip"
)

const (
	// hugeSet is the size from which a Set is too large for the processor's caches, and keeps a filter.
	hugeSet    = 1 << 15
	filterBits = 24
)

// A filter rules out most addresses that are not in a set, with one read of memory. Each of its bits stands
// for an IPv4 /24, and for the IPv6 /32s that differ only in their first byte.
type filter [1 << filterBits / 64]uint64

func newFilter(prefixes []netip.Prefix) *filter {
	f := new(filter)
	for _, p := range prefixes {
		first, networkBits := placeInFilter(p.Addr())
		end := first + 1<<min(max(networkBits-p.Bits(), 0), filterBits)
		for n := first; n < end; {
			if end-n >= 64 { // a range starts at a multiple of its size
				f[n/64], n = ^uint64(0), n+64
			} else {
				f[n/64], n = f[n/64]|1<<(n%64), n+1
			}
		}
	}
	return f
}

// placeInFilter returns the bit for addr, and the prefix length of the networks that have a bit each.
func placeInFilter(addr netip.Addr) (n uint32, networkBits int) {
	b := addr.As16()
	if addr.Is4() {
		return binary.BigEndian.Uint32(b[12:]) >> 8, 24
	}
	return binary.BigEndian.Uint32(b[:]) % (1 << filterBits), 32
}

func (f *filter) mayHave(addr netip.Addr) bool {
	n, _ := placeInFilter(addr)
	return f[n/64]>>(n%64)&1 != 0
}
