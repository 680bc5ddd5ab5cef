package frameworks_test

import (
	"fmt"
	"net/http"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/weirhttp"
)

func Example_chi() {
	app := chi.NewRouter()
	app.Use(weirhttp.PerIP("2/hour"))
	app.Get("/hello/{name}", func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("serving", chi.URLParam(r, "name"))
	})

	getThrice(app, "/hello/ada")
	// Output:
	// serving ada
	// 200 remaining=1 retry=""
	// serving ada
	// 200 remaining=0 retry=""
	// 429 remaining=0 retry="1800"
}
