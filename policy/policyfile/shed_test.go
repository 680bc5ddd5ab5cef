package policyfile_test

import (
	"log/slog"
	"testing"

	"github.com/weir/weir/policy/policyfile"
)

func TestShedderSurvivesAReload(t *testing.T) {
	path := save(t, "rules: []\nshed: {}")
	w := must(policyfile.Watch(t.Context(), path, slog.New(slog.DiscardHandler)))
	first := w.Current().Shedder()
	write(t, path, "rules: [")
	if w.Reload() == nil {
		t.Fatal("a broken policy was loaded")
	}
	write(t, path, "rules: [{name: a, limit: 1/s}]\nshed: {}")
	if err := w.Reload(); err != nil || first == nil || w.Current().Shedder() != first {
		t.Errorf("the shedder was not kept (error %v)", err)
	}
	write(t, path, "rules: []")
	if err := w.Reload(); err != nil || w.Current().Shedder() != nil {
		t.Errorf("the shedder was not dropped (error %v)", err)
	}
}
