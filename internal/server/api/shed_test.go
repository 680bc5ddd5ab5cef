package api

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testing/shedtest"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/shed"
)

func TestCheckSaysOnceThatItDoesNotShed(t *testing.T) {
	pol, err := policy.New(policy.Config{Shed: shed.New()})
	if err != nil {
		t.Fatal(err)
	}
	shedtest.Fill(t, pol.Shedder())
	var log bytes.Buffer
	h := New(pol, "", 0, func() error { return nil }, slog.New(slog.NewTextHandler(&log, nil)))
	for range 2 {
		expect(t, h, `{"attributes": {"key": "a"}}`, 200, `"allowed":true`)
	}
	if strings.Count(log.String(), "does not shed") != 1 {
		t.Errorf("the log is %q", &log)
	}
}
