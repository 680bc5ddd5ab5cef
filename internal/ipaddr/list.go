package ipaddr

import (
	"fmt"
	"net/netip"
	"strings"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// AppendList reads text that has one range on a line, as [AppendRange] takes it. A comment runs from # or ;
// to the end of its line. With an error it returns the line at fault, from 1.
func AppendList(dst []netip.Prefix, text string) (all []netip.Prefix, line int, err error) {
	for entry := range strings.Lines(lineEnds.Replace(text)) {
		line++
		entry, _, _ = strings.Cut(entry, "#")
		entry, _, _ = strings.Cut(entry, ";")
		entry = strings.TrimSpace(strings.TrimPrefix(entry, "\ufeff")) // files that were joined have a BOM each
		if entry == "" {
			continue
		}
		if written, err := parsePrefix(entry); err == nil {
			if written != written.Masked() { // a slip in the length would take in whole networks
				return nil, line, fmt.Errorf("%v has host bits; write %v, or %v alone", written, written.Masked(), written.Addr())
			}
			dst = append(dst, Canonical(written))
			continue
		}
		dst, err = AppendRange(dst, entry) // a name such as private
		if err != nil {
			return nil, line, err
		}
	}
	return dst, 0, nil
}
