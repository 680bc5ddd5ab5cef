package main

import (
	"net/http"

	"github.com/weir/weir"
	"github.com/weir/weir/weirhttp"
)

func init() { groups["transport"] = benchTransport }

func benchTransport(h *harness) error {
	t := &table{
		title:   "Outbound transport",
		note:    "Time added to a request that need not wait, on the memory store and 1 CPU.",
		columns: []string{"case", "Weir ns", "allocations", "target", "result"},
	}
	plain := http.Header{"Content-Type": {"application/json"}, "Content-Length": {"2"}, "Date": {"Sat, 02 Jan 2027 10:00:00 GMT"}, "Server": {"nginx"}}
	telling := plain.Clone()
	telling.Set("X-RateLimit-Limit", "1000000000")
	telling.Set("X-RateLimit-Remaining", "900000000")
	telling.Set("X-RateLimit-Reset", "60")
	for _, c := range []struct {
		label, limit string
		header       http.Header
	}{
		{"token bucket", "1000M/s", plain},
		{"concurrency", "100 concurrent", plain},
		{"token bucket, quota headers", "1000M/s", telling},
	} {
		if !h.wants(c.label) {
			continue
		}
		lim, err := weir.New("partner", weir.MustLimit(c.limit))
		if err != nil {
			return err
		}
		base := &instantPartner{http.Response{StatusCode: http.StatusOK, Header: c.header}}
		times, err := h.race(load{1, 1}, sending("bare", base), sending("Weir", weirhttp.NewTransport(lim, weirhttp.WithBase(base))))
		if err != nil {
			return err
		}
		added := timing{ns: times[1].ns - times[0].ns, allocs: times[1].allocs - times[0].allocs}
		t.add(c.label, added.nsCell(), added.allocsCell(), "under 1,000 ns", metCell(added.ns < 1000))
	}
	h.print(t)
	return nil
}

// An instantPartner gives one response again and again.
type instantPartner struct{ response http.Response }

func (p *instantPartner) RoundTrip(*http.Request) (*http.Response, error) {
	p.response.Body = http.NoBody
	return &p.response, nil
}

func sending(name string, transport http.RoundTripper) contestant {
	return contestant{name, func(_, n int) error {
		r, err := http.NewRequest(http.MethodGet, "https://api.partner.test/v1/items", nil)
		if err != nil {
			return err
		}
		for range n {
			resp, err := transport.RoundTrip(r)
			if err != nil {
				return err
			}
			_ = resp.Body.Close()
		}
		return nil
	}}
}
