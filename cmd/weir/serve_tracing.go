package main

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/weir/weir/internal/server/tracing"
	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/policy"
)

// lastExport is the longest that a stop waits for the collector.
const lastExport = 3 * time.Second

func (n *node) openTracing() (reporter, error) {
	if !tracing.Wanted() {
		return reporter{}, nil
	}
	log := throttle.Logger(n.log)
	warn := func(err error) { log.Warn("tracing failed", "error", err) }
	otel.SetErrorHandler(otel.ErrorHandlerFunc(warn))
	provider, err := tracing.NewProvider(context.Background())
	if err != nil { // a platform may set these variables for every program, so they must not keep a server from starting
		n.log.Error("tracing is off", "error", err)
		return reporter{}, nil
	}
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(autoprop.NewTextMapPropagator())
	n.log.Info("tracing is on")
	stop := func() {
		ctx, cancel := context.WithTimeout(context.Background(), lastExport)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			warn(err)
		}
	}
	return reporter{
		options: []policy.Option{policy.WithObserver(tracing.Observer(provider))},
		start:   func() func() { return stop },
	}, nil
}

// traced gives a listener's requests spans, if tracing is on.
func (*node) traced(listener string, h http.Handler) http.Handler {
	if _, on := otel.GetTracerProvider().(*sdktrace.TracerProvider); !on {
		return h
	}
	return tracing.Handler(listener, h)
}
