package decisionlog

import (
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// A rig is a log of a policy that refuses everything.
type rig struct {
	*Log
	refuse func(path string)
	stop   func()
	logged strings.Builder
}

func newRig(t *testing.T, file io.WriteCloser) *rig {
	t.Helper()
	r := new(rig)
	r.Log, _ = Open(Config{
		Open:    func() (io.WriteCloser, error) { return file, nil },
		Dropped: prometheus.NewCounter(prometheus.CounterOpts{Name: "n"}),
		Log:     slog.New(slog.NewTextHandler(&r.logged, nil)),
	})
	rules := []policy.Rule{{Name: "closed", Limit: weir.Blocked()}}
	pol, err := policy.New(policy.Config{Rules: rules}, policy.WithObserver(r.Observer()))
	if err != nil {
		t.Fatal(err)
	}
	r.refuse = func(path string) {
		if _, err := pol.Decide(t.Context(), policy.Map{"path": path}, policy.Request{}); err != nil {
			t.Fatal(err)
		}
	}
	r.stop = r.Start()
	return r
}

func TestAStuckFileHoldsUpNoRequestAndNoStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, file := io.Pipe()
		r := newRig(t, file)
		r.refuse("/")
		time.Sleep(time.Second)
		const requests = 5000
		began := time.Now()
		for range requests {
			r.refuse(strings.Repeat("/a", 1000))
		}
		if waited, dropped := time.Since(began), testutil.ToFloat64(r.Dropped); waited > 0 || dropped == 0 {
			t.Errorf("requests waited for %v, and %v lines were dropped", waited, dropped)
		}
		r.stop()
		if dropped := testutil.ToFloat64(r.Dropped); dropped != requests+1 || !strings.Contains(r.logged.String(), "too slow") {
			t.Errorf("%v lines were dropped, and the log has %s", dropped, r.logged.String())
		}
		_ = reader.Close()
	})
}

// A disk has room for so many bytes.
type disk struct {
	strings.Builder
	room atomic.Int64
}

func (d *disk) Write(b []byte) (int, error) {
	n, _ := d.Builder.Write(b[:min(len(b), int(d.room.Load())-d.Len())])
	if n < len(b) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func (*disk) Close() error { return nil }

func TestAFullDiskCostsOnlyTheLinesThatDidNotFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := new(disk)
		file.room.Store(150)
		r := newRig(t, file)
		for _, path := range []string{"/whole", "/torn", "/lost"} {
			r.refuse(path)
			time.Sleep(time.Second)
		}
		file.room.Store(1000)
		r.refuse("/after")
		r.stop()
		lines := strings.Split(file.String(), "\n")
		const last = `{"time":"2000-01-01T00:00:03Z","decision":"blocked","rule":"closed","key":"(everyone)",` +
			`"path":"/after","rule_inputs":{}}`
		if len(lines) != 4 || lines[2] != last || !strings.Contains(r.logged.String(), `lines=2 error="no space`) {
			t.Errorf("the file has %q, and the log %s", lines, r.logged.String())
		}
	})
}
