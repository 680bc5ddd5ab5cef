package e2e

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	traces "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/weir/weir/internal/testing/weirtest"
)

// A spanReceiver takes OTLP over HTTP and gRPC, on one port.
type spanReceiver struct {
	collector.UnimplementedTraceServiceServer
	url   string
	spans chan *traces.Span
}

func (s *spanReceiver) Export(
	_ context.Context, export *collector.ExportTraceServiceRequest,
) (*collector.ExportTraceServiceResponse, error) {
	for _, resource := range export.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				s.spans <- span
			}
		}
	}
	return new(collector.ExportTraceServiceResponse), nil
}

func newSpanReceiver(t *testing.T) *spanReceiver {
	t.Helper()
	s, overGRPC := &spanReceiver{spans: make(chan *traces.Span, 100)}, grpc.NewServer()
	collector.RegisterTraceServiceServer(overGRPC, s)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/traces" {
			overGRPC.ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		export := new(collector.ExportTraceServiceRequest)
		if err := proto.Unmarshal(body, export); err != nil {
			t.Error(err)
		}
		_, _ = s.Export(r.Context(), export)
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

const callersTrace = "4bf92f3577b34da6a3ce929d0e0e4736"

// traceOneRequest returns the spans of a request through the proxy, and the traceparent that the upstream got.
func traceOneRequest(t *testing.T, setting string) (spans map[string]*traces.Span, forwarded string) {
	t.Helper()
	receiver := newSpanReceiver(t)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Got", r.Header.Get("Traceparent"))
	}))
	t.Cleanup(upstream.Close)
	node := weirtest.Env{"OTEL_EXPORTER_OTLP_ENDPOINT=" + receiver.url, setting}.Serve(t, "--upstream", upstream.URL,
		policyFlag(t, `rules: [{name: api, match: {path: "/{token}/*"}, key: [bearer, path.token], limit: 5/min}]`))
	forwarded = send(t, http.DefaultClient, http.MethodGet, node.Proxy+"/hunter2/a?q=hunter2", nil,
		"Authorization", "Bearer hunter2", "User-Agent", "\xff", "Traceparent", "00-"+callersTrace+"-00f067aa0ba902b7-01",
	).want(http.StatusOK).Header.Get("Got")
	node.Signal(syscall.SIGTERM)
	node.Wait()
	spans = map[string]*traces.Span{}
	for len(receiver.spans) > 0 {
		span := <-receiver.spans
		spans[span.GetName()] = span
	}
	return spans, forwarded
}

func TestTracing(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		spans, forwarded := traceOneRequest(t, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol)
		request, decision := spans["GET"], spans["weir.decide"]
		requestID := hex.EncodeToString(request.GetSpanId())
		equal(t, protocol+": the decision's trace", hex.EncodeToString(decision.GetTraceId()), callersTrace)
		equal(t, "the decision's parent", hex.EncodeToString(decision.GetParentSpanId()), requestID)
		equal(t, "the upstream's parent", forwarded, "00-"+callersTrace+"-"+requestID+"-01")
		if text := fmt.Sprint(spans); strings.Contains(text, "hunter2") || !strings.Contains(text, `"admitted"`) {
			t.Errorf("the spans are %s", text)
		}
	}
	for _, off := range []string{"OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none", "OTEL_TRACES_EXPORTER=zipkin"} {
		spans, forwarded := traceOneRequest(t, off)
		equal(t, off+": spans", len(spans), 0)
		equal(t, "the upstream's parent", forwarded, "00-"+callersTrace+"-00f067aa0ba902b7-01")
	}
}
