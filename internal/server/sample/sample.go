// Package sample is the small service that weir serve --demo stands in front of.
package sample

import (
	"fmt"
	"net"
	"net/http"
	"time"
)

// Start serves a greeting on a free loopback port until stop is called.
func Start() (url string, stop func(), err error) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, fmt.Errorf("starting the sample service: %w", err)
	}
	srv := &http.Server{Handler: http.HandlerFunc(greet), ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = srv.Serve(socket) }()
	return "http://" + socket.Addr().String(), func() { _ = srv.Close() }, nil
}

func greet(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = fmt.Fprintln(w, "Hello from the sample service behind Weir.")
}
