// Command proxyfloor is a net/http server with no limiter, whose collector is tuned as Weir's is.
//
//	proxyfloor ADDRESS constant ANSWER     gives every request ANSWER, the text of an HTTP/1.1 response
//	proxyfloor ADDRESS stock UPSTREAM      proxies through httputil.ReverseProxy and net/http's client
//	proxyfloor ADDRESS fasthttp UPSTREAM   proxies through fasthttp's client, and does nothing else
package main

import (
	"bufio"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"

	"github.com/valyala/fasthttp"

	"github.com/weir/weir/internal/gc"
)

var handlers = map[string]func(argument string) http.HandlerFunc{"constant": constant, "stock": stock, "fasthttp": fast}

func main() {
	if len(os.Args) != 4 || handlers[os.Args[2]] == nil {
		log.Fatal("usage: proxyfloor ADDRESS (constant ANSWER | stock UPSTREAM | fasthttp UPSTREAM)")
	}
	gc.SpaceOut()
	log.Fatal(http.ListenAndServe(os.Args[1], handlers[os.Args[2]](os.Args[3])))
}

func constant(text string) http.HandlerFunc {
	answer, err := http.ReadResponse(bufio.NewReader(strings.NewReader(text)), nil) //nolint:bodyclose // it is a string
	if err != nil {
		log.Fatal(err)
	}
	body, err := io.ReadAll(answer.Body)
	if err != nil {
		log.Fatal(err)
	}
	answer.Header.Del("Date") // net/http writes these two faster by itself
	answer.Header.Del("Content-Length")
	return func(w http.ResponseWriter, _ *http.Request) {
		maps.Copy(w.Header(), answer.Header)
		w.WriteHeader(answer.StatusCode)
		_, _ = w.Write(body)
	}
}

const maxConns = 1024

func stock(upstream string) http.HandlerFunc {
	target := &url.URL{Scheme: "http", Host: upstream}
	return (&httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:  &http.Transport{MaxIdleConnsPerHost: maxConns, DisableCompression: true},
		BufferPool: &bufferPool{sync.Pool{New: func() any { return new(buffer) }}},
		ErrorLog:   log.New(io.Discard, "", 0),
	}).ServeHTTP
}

type (
	buffer     = [32 << 10]byte
	bufferPool struct{ pool sync.Pool }
)

func (p *bufferPool) Get() []byte  { return p.pool.Get().(*buffer)[:] }
func (p *bufferPool) Put(b []byte) { p.pool.Put((*buffer)(b)) }

// fast is a ceiling, not a proxy to use: it sends no body, streams nothing and never cancels.
func fast(upstream string) http.HandlerFunc {
	client := &fasthttp.HostClient{Addr: upstream, MaxConns: maxConns, NoDefaultUserAgentHeader: true, DisablePathNormalizing: true}
	return func(w http.ResponseWriter, r *http.Request) {
		out, answer := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
		defer fasthttp.ReleaseRequest(out)
		defer fasthttp.ReleaseResponse(answer)
		out.Header.SetMethod(r.Method)
		out.Header.SetRequestURI(r.RequestURI)
		out.Header.SetHost(r.Host)
		for name, values := range r.Header {
			for _, value := range values {
				out.Header.Add(name, value)
			}
		}
		if client.Do(out, answer) != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		h := w.Header()
		for name, value := range answer.Header.All() {
			if string(name) != "Connection" {
				h[string(name)] = append(h[string(name)], string(value))
			}
		}
		w.WriteHeader(answer.StatusCode())
		_, _ = w.Write(answer.Body())
	}
}
