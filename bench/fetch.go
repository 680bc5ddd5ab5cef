package main

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// request is a GET, or with a body a POST of JSON. headers alternate between names and values.
func request(url, body string, headers ...string) *http.Request {
	r := must(http.NewRequest(http.MethodGet, url, strings.NewReader(body)))
	if body != "" {
		r.Method, headers = http.MethodPost, append(headers, "Content-Type", "application/json")
	}
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	return r
}

// A reply is one answer, read whole.
type reply struct {
	*http.Response
	body string
}

func fetch(r *http.Request) reply {
	resp := must(http.DefaultClient.Do(r)) //nolint:bodyclose // it is, below
	defer resp.Body.Close()
	return reply{resp, string(must(io.ReadAll(resp.Body)))}
}

func remainingIn(h http.Header) int64 {
	return must(strconv.ParseInt(h.Get("X-Ratelimit-Remaining"), 10, 64))
}
