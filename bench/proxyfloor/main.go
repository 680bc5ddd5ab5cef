// Command proxyfloor gives every request the same answer, as constants, from a net/http
// handler whose collector is tuned as Weir's is.
//
//	proxyfloor ADDRESS ANSWER
//
// ANSWER is the text of an HTTP/1.1 response.
package main

import (
	"bufio"
	"io"
	"log"
	"maps"
	"net/http"
	"os"
	"strings"

	"github.com/weir/weir/internal/gc"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: proxyfloor ADDRESS ANSWER")
	}
	answer, err := http.ReadResponse(bufio.NewReader(strings.NewReader(os.Args[2])), nil) //nolint:bodyclose // it is a string
	if err != nil {
		log.Fatal(err)
	}
	body, err := io.ReadAll(answer.Body)
	if err != nil {
		log.Fatal(err)
	}
	answer.Header.Del("Date") // net/http writes these two faster by itself
	answer.Header.Del("Content-Length")
	gc.SpaceOut()
	log.Fatal(http.ListenAndServe(os.Args[1], http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		maps.Copy(w.Header(), answer.Header)
		w.WriteHeader(answer.StatusCode)
		_, _ = w.Write(body)
	})))
}
