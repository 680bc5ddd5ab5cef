package weirgrpc_test

import (
	"context"
	"fmt"
	"log"

	"google.golang.org/grpc"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirgrpc"
)

func ExampleLimit() {
	lim, err := weir.New("per-ip", weir.MustLimit("100/min"))
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(weirgrpc.Limit(lim, weirgrpc.WithTrustedProxies("private")).ServerOptions()...)
	defer server.Stop()
}

func ExampleEnforce() {
	pol, err := policy.New(policy.Config{Rules: []policy.Rule{{
		Name:  "orders",
		Match: policy.Match{"path": {"/shop.Orders/*"}},
		Key:   []string{"header.x-api-key"},
		Limit: weir.MustLimit("1/min"),
	}}})
	if err != nil {
		log.Fatal(err)
	}
	limits := weirgrpc.Enforce(pol)

	// A server does this for each call, given grpc.ChainUnaryInterceptor(limits.Unary).
	info := &grpc.UnaryServerInfo{FullMethod: "/shop.Orders/Create"}
	for range 2 {
		fmt.Println(limits.Unary(context.Background(), nil, info, func(context.Context, any) (any, error) { return "created", nil }))
	}
	// Output:
	// created <nil>
	// <nil> rpc error: code = ResourceExhausted desc = the rate limit "orders" is exceeded
}
