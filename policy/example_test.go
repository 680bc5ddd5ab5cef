package policy_test

import (
	"context"
	"fmt"
	"log"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

func Example() {
	pol, err := policy.New(policy.Config{Rules: []policy.Rule{{
		Name:  "login",
		Match: policy.Match{"path": {"/login"}},
		Key:   []string{"ip"},
		Limit: weir.MustLimit("2/min"),
	}}})
	if err != nil {
		log.Fatal(err)
	}
	for _, path := range []string{"/login", "//login", "/x/../LOGIN", "/help"} {
		v, err := pol.Decide(context.Background(), policy.Map{"ip": "203.0.113.9", "path": path}, policy.Request{})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(path, v.Allowed)
		v.Release()
	}
	// Output:
	// /login true
	// //login true
	// /x/../LOGIN false
	// /help true
}
