// Command floor serves empty handlers, tuned as Weir's are: no server built on the same
// libraries can be faster.
//
//	floor GRPC-ADDRESS HTTP-ADDRESS
package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"os"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/weir/weir/internal/gc"
	"github.com/weir/weir/internal/server/rls"
)

type admitAll struct{}

func (admitAll) ShouldRateLimit(context.Context, *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	return &rlsv3.RateLimitResponse{OverallCode: rlsv3.RateLimitResponse_OK}, nil
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: floor GRPC-ADDRESS HTTP-ADDRESS")
	}
	socket, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	gc.SpaceOut()
	server := rls.NewServer(admitAll{})
	go func() { log.Fatal(server.Serve(socket)) }()
	log.Fatal(http.ListenAndServe(os.Args[2], http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
}
