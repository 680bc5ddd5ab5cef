package policyfile

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/oschwald/maxminddb-golang/v2"
	"github.com/zeebo/xxh3"

	"github.com/weir/weir/policy"
)

const maxGeoIPFile = 512 << 20

// geoip reads the file into memory, since a mapped one must not be rewritten.
func (d *decoder) geoip(v value) *policy.Resolver {
	about := "the database " + d.Text(v)
	if d.offline {
		return offlineResolver("ip", about)
	}
	path, data := d.file(v, maxGeoIPFile)
	db := reuse(d, v, fileSettings{v.Field, xxh3.Hash128(data)}, func() (*maxminddb.Reader, error) {
		return openGeoIP(path, data)
	})
	resolve := func(_ context.Context, ip string) (policy.Source, error) {
		if addr, err := netip.ParseAddr(ip); err == nil {
			if found := countryOf(db.Lookup(addr.Unmap())); found != "" {
				return found, nil
			}
		}
		return nil, nil
	}
	return &policy.Resolver{From: "ip", About: about, Resolve: resolve}
}

// openGeoIP opens a database, and fails unless one of its first networks has a country.
func openGeoIP(path string, data []byte) (*maxminddb.Reader, error) {
	db, err := maxminddb.OpenBytes(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not a MaxMind database (unpack a .tar.gz first): %w", path, err)
	}
	seen := 0
	for network := range db.Networks() {
		if countryOf(network) != "" {
			return db, nil
		}
		seen++
		if seen == 10_000 {
			break
		}
	}
	if err := db.Verify(); err != nil { // a .tar opens, since only the file's end is read
		return nil, fmt.Errorf("%s is damaged, or is an archive to unpack first: %w", path, err)
	}
	return nil, fmt.Errorf("%s, a %.64q database, has no country.iso_code; use a Country or City one",
		path, db.Metadata.DatabaseType)
}

// A country is the source of the attribute country.
type country string

// countryOf is empty for an address that the database lacks, or cannot hold.
func countryOf(r maxminddb.Result) country {
	var code string
	if r.DecodePath(&code, "country", "iso_code") != nil {
		return ""
	}
	return country(strings.ToUpper(code))
}

func (c country) AppendValues(dst []string, _ *policy.Attribute) ([]string, error) {
	return append(dst, string(c)), nil
}
