package frameworks_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
)

// getThrice prints how app answers three requests from one client.
func getThrice(app http.Handler, path string) {
	for range 3 {
		w := httptest.NewRecorder()
		app.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		h := w.Result().Header
		fmt.Printf("%d remaining=%s retry=%q\n", w.Code, h.Get("X-RateLimit-Remaining"), h.Get("Retry-After"))
	}
}
