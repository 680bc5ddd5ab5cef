package weirhttp_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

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
