package tracing

import (
	"context"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"

	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/policy"
)

// Handler gives each request to a listener a span of the global provider. The request's headers
// then name that span, so that an upstream's spans are its children.
func Handler(listener string, next http.Handler) http.Handler {
	propagate := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		otel.GetTextMapPropagator().Inject(r.Context(), propagation.HeaderCarrier(r.Header))
		next.ServeHTTP(w, r)
	})
	named := trace.WithAttributes(attribute.String("weir.listener", listener))
	return otelhttp.NewHandler(propagate, listener, otelhttp.WithSpanOptions(named))
}

// Observer gives each decision a span, within that of its request.
func Observer(provider trace.TracerProvider) policy.Observer {
	tracer := provider.Tracer("github.com/weir/weir")
	return policy.Observer{
		Timed: func() bool { return true },
		DecidedOn: func(r policy.RequestView, v *policy.Verdict, err error, took time.Duration) {
			end := time.Now()
			_, span := tracer.Start(withParent(r.Context()), "weir.decide", trace.WithTimestamp(end.Add(-took)))
			if span.IsRecording() {
				describe(span, r, v, err)
			}
			span.End(trace.WithTimestamp(end))
		},
	}
}

// withParent adds to the context of a gRPC call the span that its caller names.
func withParent(ctx context.Context) context.Context {
	call, ok := metadata.FromIncomingContext(ctx)
	if !ok {
		return ctx
	}
	headers := propagation.MapCarrier{}
	for name, values := range call {
		headers[name] = strings.Join(values, ",")
	}
	return otel.GetTextMapPropagator().Extract(ctx, headers)
}

func describe(span trace.Span, r policy.RequestView, v *policy.Verdict, err error) {
	set := func(name, value string) {
		if value != "" { // a collector refuses a whole batch for text that is not UTF-8
			span.SetAttributes(attribute.String(name, strings.ToValidUTF8(value, "\uFFFD")))
		}
	}
	outcome, s := server.OutcomeOf(v, err)
	set("weir.decision", string(outcome))
	set("weir.path", r.Path())
	if addr := r.Addr(); addr.IsValid() {
		set("weir.ip", addr.String())
	}
	switch {
	case s != nil:
		set("weir.rule", s.Rule)
		set("weir.key", policyaccess.Of(v.Policy()).MaskKey(s.Rule, s.Key))
		set("weir.limit", s.Limit.String())
		span.SetAttributes(attribute.Int64("weir.cost", s.Cost), attribute.Int64("weir.remaining", s.Remaining))
	case outcome == server.Blocked:
		set("weir.rule", v.RefusedBy)
		set("weir.key", v.BlockedCaller)
	case outcome == server.Failed:
		span.SetStatus(codes.Error, "the request could not be judged")
	}
}
