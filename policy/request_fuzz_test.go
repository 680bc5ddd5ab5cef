package policy_test

import (
	"errors"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// However its address, path and host are spelled, a request is a bad one or is counted.
func FuzzRequest(f *testing.F) {
	f.Add("[2001:db8::1]:443", "/a/%2e%2e//b;c?d", "Example.com.:80")
	f.Add("::ffff:1.2.3.4", `/users/%ff\..`, "[::1]")
	f.Fuzz(func(t *testing.T, ip, path, host string) {
		once := weir.MustLimit("1/hour")
		p, err := policy.New(policy.Config{Rules: []policy.Rule{
			{Name: "all", Key: []string{"ip", "path", "host"}, Limit: once},
			{Name: "user", Match: policy.Match{"path": {"/users/{id}/*"}}, Key: []string{"path.id"}, Limit: once},
		}}, policy.WithStore(weir.NewMemoryStore(weir.WithMaxMemory(1<<20))))
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range []bool{true, false} {
			v, err := p.Decide(t.Context(), policy.Map{"ip": ip, "path": path, "host": host}, policy.Request{})
			if errors.Is(err, policy.ErrBadRequest) {
				return
			} else if err != nil || v.Allowed != want {
				t.Fatalf("got %+v, %v; want allowed to be %v", v, err, want)
			}
			v.Release()
		}
	})
}
