package weir_test

import (
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/storetest"
)

func TestMemoryStoreSuite(t *testing.T) {
	storetest.Run(t, func(_ *testing.T, now func() time.Time) weir.Store {
		return weir.NewMemoryStore(weir.WithClock(now))
	})
}
