package policyfile

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weir/weir/internal/ipaddr"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/policy"
)

const maxListFile = 64 << 20

type listFile struct {
	path string
	data []byte
}

// addressList reads a file's name, or a list of them.
func (d *decoder) addressList(v value) *policy.AddressList {
	sum := xxh3.New()
	files := yamlfile.OneOrList(d.Decoder, v, func(v value) (f listFile) {
		f.path, f.data = d.file(v, maxListFile)
		fmt.Fprintln(sum, xxh3.Hash128(f.data))
		return f
	})
	if len(files) == 0 {
		d.Failf(v, "it names no file")
	}
	return reuse(d, v, fileSettings{v.Field, sum.Sum128()}, func() (*policy.AddressList, error) {
		var ranges []netip.Prefix
		for _, f := range files {
			text, err := decodeText(f.data)
			if err != nil {
				return nil, err
			}
			var line int
			ranges, line, err = ipaddr.AppendList(slices.Grow(ranges, min(strings.Count(text, "\n")+1, len(text)/8)), text)
			if err != nil {
				d.Err = &yamlfile.Error{File: f.path, Line: line, Err: err}
				return nil, d.Err
			}
		}
		return policy.NewAddressList(ranges), nil
	})
}

// decodeText reads UTF-8, or UTF-16 with a BOM.
func decodeText(data []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return string(text), err
}
