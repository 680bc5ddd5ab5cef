package envoy

import (
	"bytes"
	"net/http"
	"sync"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"
)

const maxJSONSize = 4 << 20 // as for a gRPC message

var (
	buffers  = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	jsonType = []string{"application/json"}
)

// ServeHTTP is /json: ShouldRateLimit in protobuf's JSON, with the status 200, 429, or 400 for any error.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	buffer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	buffer.Reset()
	var (
		req  rlsv3.RateLimitRequest
		resp *rlsv3.RateLimitResponse
		body []byte
	)
	_, err := buffer.ReadFrom(http.MaxBytesReader(w, r.Body, maxJSONSize))
	if err == nil {
		err = protojson.Unmarshal(buffer.Bytes(), &req)
	}
	if err == nil {
		resp, err = s.ShouldRateLimit(r.Context(), &req)
	}
	if buffer.Reset(); err == nil {
		body, err = appendResponse(buffer.AvailableBuffer(), resp)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if w.Header()["Content-Type"] = jsonType; resp.OverallCode == codeOver {
		w.WriteHeader(http.StatusTooManyRequests)
	}
	_, _ = w.Write(body) // it fails only if the client has gone
}
