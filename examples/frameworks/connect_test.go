package frameworks_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir/weirhttp"
)

// A Connect handler is an http.Handler, and Weir refuses a call in that call's own protocol.
func Example_connect() {
	const procedure = "/greet.v1.GreetService/Greet"
	mux := http.NewServeMux()
	server := httptest.NewServer(weirhttp.PerIP("1 concurrent")(mux))
	defer server.Close()
	greet := func(ctx context.Context, opts ...connect.ClientOption) error {
		client := connect.NewClient[emptypb.Empty, emptypb.Empty](server.Client(), server.URL+procedure, opts...)
		_, err := client.CallUnary(ctx, connect.NewRequest(&emptypb.Empty{}))
		return err
	}
	mux.Handle(procedure, connect.NewUnaryHandlerSimple(procedure,
		func(ctx context.Context, _ *emptypb.Empty) (*emptypb.Empty, error) {
			fmt.Println("while the handler runs:", connect.CodeOf(greet(ctx)), connect.CodeOf(greet(ctx, connect.WithGRPCWeb())))
			return &emptypb.Empty{}, nil
		}))

	fmt.Println(greet(context.Background()))
	fmt.Println(greet(context.Background()))
	// Output:
	// while the handler runs: resource_exhausted resource_exhausted
	// <nil>
	// while the handler runs: resource_exhausted resource_exhausted
	// <nil>
}
