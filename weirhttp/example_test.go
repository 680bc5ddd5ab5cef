package weirhttp_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

func ExamplePerIP() {
	handler := weirhttp.PerIP("1/hour")(app)
	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Printf("%d %q\n", w.Code, w.Header().Get("Retry-After"))
	}
	// Output:
	// 200 ""
	// 429 "3600"
}

func ExampleLimit() {
	lim, _ := weir.New("api", weir.MustLimit("100/hour"))
	limit := weirhttp.Limit(lim,
		weirhttp.WithKey(func(r *http.Request) string { return r.Header.Get("X-API-Key") }),
		weirhttp.WithCost(func(*http.Request) int64 { return 10 }))
	handler := limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		v, _ := weirhttp.VerdictFrom(r.Context())
		fmt.Println(v.Remaining, "left")
	}))
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	// Output: 90 left
}

func ExampleEnforce() {
	pol, _ := policy.New(policy.Config{Rules: []policy.Rule{
		{Name: "closed", Match: policy.Match{"path": {"/admin/*"}}, Limit: weir.Blocked()},
	}})
	w := httptest.NewRecorder()
	weirhttp.Enforce(pol)(app).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/admin/users", nil))
	fmt.Println(w.Code)
	// Output: 403
}

func ExampleAdmit() {
	limit := weirhttp.PerIP("1/hour")
	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		if !weirhttp.Admit(limit, w, r, func(*http.Request) { fmt.Println("served") }) {
			fmt.Println("answered", w.Code)
		}
	}
	// Output:
	// served
	// answered 429
}

func ExampleChecks() {
	api, _ := weir.New("api", weir.MustLimit("10/hour"))
	plans := map[string]weir.Limit{"acme": weir.MustLimit("500/hour")} // or your database
	limit := weirhttp.Checks(func(r *http.Request) ([]weir.Check, error) {
		tenant := r.URL.Query().Get("tenant")
		plan, ok := plans[tenant]
		if !ok {
			return nil, fmt.Errorf("%w: no such tenant", policy.ErrBadRequest)
		}
		return []weir.Check{api.With(plan).Check(tenant, 1)}, nil
	})
	for _, target := range []string{"/?tenant=acme", "/"} {
		w := httptest.NewRecorder()
		limit(app).ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
		fmt.Printf("%d %q\n", w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 "499"
	// 400 ""
}

func ExampleWithResponder() {
	respond := weirhttp.WithResponder(func(w http.ResponseWriter, _ *http.Request, refusal weirhttp.Refusal) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]string{"error": refusal.Message})
	})
	w := httptest.NewRecorder()
	weirhttp.PerIP("blocked", respond)(app).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 403 {"error":"calls like this one are blocked"}
}

func ExampleWithSkip() {
	skip := weirhttp.WithSkip(func(r *http.Request) bool { return r.URL.Path == "/healthz" })
	w := httptest.NewRecorder()
	weirhttp.PerIP("blocked", skip)(app).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/healthz", nil))
	fmt.Println(w.Code)
	// Output: 200
}

func ExampleWithHeaders() {
	limit := weirhttp.PerIP("5/hour", weirhttp.WithHeaders(weirhttp.XHeaders))
	w := httptest.NewRecorder()
	limit(app).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(slices.Sorted(maps.Keys(w.Header())))
	// Output: [X-Ratelimit-Limit X-Ratelimit-Remaining X-Ratelimit-Reset]
}
