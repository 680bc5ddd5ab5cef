// Package dashboard is the operator's web pages: live traffic, and the algorithms side by side.
package dashboard

import (
	"context"
	"embed"
	"io/fs"
	"net/http"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/internal/shared"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirprom"
)

//go:embed web
var web embed.FS

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// Config says where the dashboard reads its figures. Every field is needed.
type Config struct {
	Policy  policy.Provider
	Metrics *weirprom.Collector
	Health  func() Health
	Shown   *server.ShownKeys // shared with the admin API, which the pages call
}

// Health is how the store and the policy are doing. Its errors are shown, so they hold no secret.
type Health struct {
	Store       string    `json:"store"`                 // "memory", "redis" or "postgres"
	StoreError  string    `json:"store_error,omitempty"` // why it is down
	Degraded    string    `json:"degraded,omitempty"`    // why limits are not shared, in figures
	RoundTripMS float64   `json:"round_trip_ms,omitzero"`
	Keys        int64     `json:"keys"` // in this process's memory
	Evictions   int64     `json:"evictions"`
	Fallbacks   int64     `json:"fallbacks"`              // decisions made without the shared store
	Loaded      time.Time `json:"loaded,omitzero"`        // when the policy in force was read
	ReloadError string    `json:"reload_error,omitempty"` // why the last reload failed

	// The dashboard fills these in.
	Shed   uint64 `json:"shed"`
	Failed uint64 `json:"failed"`
	Rules  int    `json:"rules"`
}

// SetShared fills in the figures of a shared store of the named kind.
func (h *Health) SetShared(s weir.Store) {
	health := shared.HealthOf(s)
	h.Fallbacks = weir.StatsOf(s).Fallbacks
	h.RoundTripMS = float64(health.RoundTrip) / float64(time.Millisecond)
	if health.Down != nil {
		h.StoreError = health.Down.Error()
	}
	if err := health.Err(); err != nil {
		h.Degraded = err.Error()
	}
}

// A Dashboard serves the pages, and the figures that they show, at / and below.
// Give the policy its Observer, and start Run.
type Dashboard struct {
	Config
	mux     *http.ServeMux
	refused *sketch
	history history
}

// New returns a dashboard with no history.
func New(c Config) *Dashboard {
	d := &Dashboard{Config: c, mux: http.NewServeMux(), refused: newSketch()}
	d.history.tracks = map[string]track{}
	pages, _ := fs.Sub(web, "web") // fails only on a malformed name
	d.mux.Handle("GET /", http.FileServerFS(pages))
	d.mux.HandleFunc("GET /live", d.serveLive)
	d.mux.HandleFunc("GET /simulation", serveSimulation)
	return d
}

// Observer returns what notes who was refused. An admission costs one comparison.
func (d *Dashboard) Observer() policy.Observer {
	return policy.Observer{Decided: func(v *policy.Verdict, err error, _ time.Duration) {
		if err != nil || v.Allowed {
			return
		}
		for i := range v.Limits {
			if s := &v.Limits[i]; s.Refused {
				d.refused.add(caller{s.Rule, s.Key}, refusal{v.Policy(), s.Limit})
			}
		}
	}}
}

// Run records the charts' history until ctx ends.
func (d *Dashboard) Run(ctx context.Context) {
	seconds, minutes := time.NewTicker(time.Second), time.NewTicker(time.Minute)
	defer seconds.Stop()
	defer minutes.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-minutes.C:
			d.refused.age()
		case <-seconds.C:
			p := d.Policy.Current()
			d.history.record(p, d.Metrics)
			d.refused.follow(p)
		}
	}
}

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", contentSecurityPolicy)
	h.Set("Cache-Control", "no-store")
	h.Set("Referrer-Policy", "no-referrer")
	d.mux.ServeHTTP(w, r)
}
