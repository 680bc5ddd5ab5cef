package weirhttp_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

func TestUsagePageCannotBeUsedToGuessKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pol, _ := policy.New(policy.SingleLimit(weir.MustLimit("5/min")))
		usage, statuses := weirhttp.UsageHandler(pol), map[int]int{}
		for i := range 100 {
			r, w := httptest.NewRequest(http.MethodGet, weirhttp.UsagePath, nil), httptest.NewRecorder()
			r.RemoteAddr = fmt.Sprintf("[2001:db8::%x]:80", i)
			usage.ServeHTTP(w, r)
			statuses[w.Code]++
		}
		if statuses[http.StatusOK] != 60 || statuses[http.StatusTooManyRequests] != 40 {
			t.Errorf("got %v", statuses)
		}
	})
}
