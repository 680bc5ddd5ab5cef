package ipaddr

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
)

func TestHugeSetAgreesWithItsRanges(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func() netip.Addr {
		n := random.Uint32()
		return netip.AddrFrom4([4]byte{byte(n>>24) | 0xf0, byte(n >> 16), byte(n >> 8), byte(n)})
	}
	ranges := []netip.Prefix{netip.MustParsePrefix("255.255.0.0/16"), netip.MustParsePrefix("2001:db8::/29")}
	for range 2 * hugeSet {
		ranges = append(ranges, netip.PrefixFrom(address(), 21+random.IntN(12)).Masked())
	}
	huge := NewSet(ranges)
	if huge.filter == nil || !huge.Contains(netip.MustParseAddr("2001:dbf::1")) {
		t.Fatal("the set is not huge, or lacks its IPv6 range")
	}
	plain := Set{prefixes: huge.prefixes}
	for _, p := range huge.prefixes {
		for _, addr := range []netip.Addr{p.Addr(), p.Addr().Prev(), address()} {
			if got := huge.Contains(addr); got != plain.Contains(addr) {
				t.Fatalf("Contains(%v) is %v", addr, got)
			}
		}
	}
}

func FuzzList(f *testing.F) {
	f.Add("\ufeff; DROP\r\n192.0.2.0/24 ; SBL1\r\r::ffff:10.0.0.1/120#x\nfe80::1%eth0\nprivate")
	f.Add("192.0.2.1\n192.0.2")
	f.Add("::/0\nfc00::/7\n0.0.0.0/0")
	f.Fuzz(func(t *testing.T, text string) {
		ranges, line, err := AppendList(nil, text)
		if (err != nil) != (line > 0) || line > 1+strings.Count(text, "\n")+strings.Count(text, "\r") {
			t.Fatalf("line %d: %v", line, err)
		}
		set := NewSet(append([]netip.Prefix(nil), ranges...))
		set.filter = newFilter(set.prefixes)
		for _, p := range ranges {
			if !set.Contains(p.Addr()) {
				t.Fatalf("the set lacks %v", p)
			}
		}
	})
}

func TestARangeWithHostBitsIsNamed(t *testing.T) {
	_, line, err := AppendList(nil, "203.0.113.0/24\n203.0.113.9/8\n")
	if line != 2 || err == nil || !strings.Contains(err.Error(), "write 203.0.0.0/8, or 203.0.113.9 alone") {
		t.Errorf("line %d: %v", line, err)
	}
}
