package httpdoor

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/llmapi"
	"github.com/weir/weir/internal/rpcerror"
	"github.com/weir/weir/policy"
)

// A Response is the [policy.Source] of the attributes response.*.
type Response struct {
	Status     int // 0 if unknown
	SentHeader http.Header
	Trailer    http.Header       // the header when the handler had returned
	Values     map[string]string // of the body's fields
	Report     *llmapi.Report    // of a call to a model, if it was answered

	HasDeadline bool // the request is a gRPC call with a timeout
}

// LLMReport implements [llmapi.Reporter].
func (r *Response) LLMReport() (llmapi.Report, bool) {
	if r.Report == nil {
		return llmapi.Report{}, false
	}
	return *r.Report, true
}

// AppendValues implements [policy.Source].
func (r *Response) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	switch a.Part {
	case "status":
		if r.Status != 0 {
			dst = append(dst, strconv.Itoa(r.outcome()))
		}
	case "header":
		dst = append(dst, r.SentHeader[a.Field]...)
	case "trailer":
		dst = append(dst, r.trailerValues(a.Field)...)
	case "body":
		if value, ok := r.Values[a.Field]; ok {
			dst = append(dst, value)
		}
	}
	return dst, nil
}

const grpcStatus = "Grpc-Status"

func (r *Response) trailerValues(field string) []string {
	for name, values := range r.Trailer {
		if undeclared, ok := strings.CutPrefix(name, http.TrailerPrefix); ok && strings.EqualFold(undeclared, field) {
			return values
		}
	}
	// A gRPC answer with no message has its trailers in the header.
	if r.SentHeader[field] == nil || r.SentHeader[grpcStatus] != nil {
		return r.Trailer[field]
	}
	return nil
}

// outcome returns the status as rules see it. gRPC sends 200 for a failed call too, so there
// it is the status that the call's code stands for, as under the gRPC interceptors.
func (r *Response) outcome() int {
	contentType := r.SentHeader.Get("Content-Type")
	if r.Status != http.StatusOK || !strings.HasPrefix(contentType, "application/grpc") {
		return r.Status
	}
	codes := r.trailerValues(grpcStatus)
	switch {
	case len(codes) == 0 && strings.HasPrefix(contentType, "application/grpc-web"): // its trailers are in the body
		return r.Status
	case len(codes) == 0:
		return rpcerror.StatusClientClosed
	}
	code, err := strconv.Atoi(codes[0])
	if err != nil {
		return http.StatusInternalServerError
	}
	status := rpcerror.HTTPStatus(code)
	// A client must not earn the refund for a server's fault by setting a short deadline.
	if status == http.StatusGatewayTimeout && r.HasDeadline {
		return rpcerror.StatusClientClosed
	}
	return status
}
