package describe_test

import (
	"strings"
	"testing"

	"github.com/weir/weir/internal/server/describe"
	"github.com/weir/weir/policy/policyfile"
)

func TestSheddingIsDescribed(t *testing.T) {
	pol, err := policyfile.Parse("p.yaml", []byte("rules: []\nshed: {}\nattributes: {priority: header.x-priority}"))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"Load shedding:", "replay do not", "shed: priority comes from a part of the request"} {
		if got := describe.Policy(pol); !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}
