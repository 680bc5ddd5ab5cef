package frameworks_test

import (
	"fmt"
	"net/http"

	"github.com/weir/weir/weirhttp"
)

func Example_netHTTP() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /hello/{name}", func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("serving", r.PathValue("name"))
	})
	app := weirhttp.PerIP("2/hour")(mux)

	getThrice(app, "/hello/ada")
	// Output:
	// serving ada
	// 200 remaining=1 retry=""
	// serving ada
	// 200 remaining=0 retry=""
	// 429 remaining=0 retry="1800"
}
