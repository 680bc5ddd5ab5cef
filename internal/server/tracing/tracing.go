// Package tracing sends OpenTelemetry spans of requests and decisions, as the standard OTEL_* variables say.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// Wanted reports whether the environment asks for traces.
func Wanted() bool {
	exporter := setting("OTEL_TRACES_EXPORTER")
	endpoint := setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
	return setting("OTEL_SDK_DISABLED") != "true" && exporter != "none" && exporter+endpoint != ""
}

// setting returns, in lower case, the first of the variables that is set.
func setting(names ...string) (value string) {
	for _, name := range names {
		value = cmp.Or(value, strings.TrimSpace(os.Getenv(name)))
	}
	return strings.ToLower(value)
}

// NewProvider returns a provider that exports spans in batches. It does not connect until there are some.
func NewProvider(ctx context.Context) (*sdktrace.TracerProvider, error) {
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "weir")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	exporter, err := newExporter(ctx)
	if err != nil {
		return nil, err
	}
	return sdktrace.NewTracerProvider(sdktrace.WithBatcher(scrubber{exporter}), sdktrace.WithResource(service)), nil
}

func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	if name := setting("OTEL_TRACES_EXPORTER"); name != "" && name != "otlp" {
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q; give otlp or none", name)
	}
	switch protocol := setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"); protocol {
	case "", "http/protobuf", "http/json":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q; give http/protobuf, http/json or grpc", protocol)
	}
}

// withheld are the attributes that otelhttp copies from a request, and that may hold a secret or a forged address.
// The decision's span has the masked path and the true address.
var withheld = []attribute.Key{"url.path", "url.query", "url.full", "user_agent.original", "client.address"}

// A scrubber exports spans without their withheld attributes.
type scrubber struct{ sdktrace.SpanExporter }

func (s scrubber) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	scrubbed := make([]sdktrace.ReadOnlySpan, len(spans))
	for i, span := range spans {
		scrubbed[i] = scrubbedSpan{span}
	}
	return s.SpanExporter.ExportSpans(ctx, scrubbed)
}

type scrubbedSpan struct{ sdktrace.ReadOnlySpan }

func (s scrubbedSpan) Attributes() []attribute.KeyValue {
	isWithheld := func(a attribute.KeyValue) bool { return slices.Contains(withheld, a.Key) }
	return slices.DeleteFunc(slices.Clone(s.ReadOnlySpan.Attributes()), isWithheld)
}
