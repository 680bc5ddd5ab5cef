package main

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/weir/weir"
)

// An allowFunc decides one request.
type allowFunc func(key string) (bool, error)

// A library is an in-process limiter, set up to admit count requests a period for each key.
type library struct {
	name string
	open func(count int, period time.Duration) (allowFunc, error)
}

// Each peer runs with no sweeper, eviction or headers, which would only slow it.
var (
	peers        = []library{{"go-limiter", openGoLimiter}, {"throttled", openThrottled}, {"x/time/rate", openTimeRate}, {"ulule", openUlule}, httpratePeer}
	httpratePeer = library{"httprate", openHTTPRate}

	weirBucket = weirLibrary("token bucket", "")
	weirFixed  = weirLibrary("fixed window", "fixed-window")
)

func weirLibrary(name, algorithm string) library {
	return library{name, func(count int, period time.Duration) (allowFunc, error) {
		lim, err := openWeir("bench", count, period, algorithm)
		ctx := context.Background()
		return func(key string) (bool, error) {
			d, err := lim.Allow(ctx, key)
			return d.Allowed, err
		}, err
	}}
}

func openWeir(name string, count int, period time.Duration, algorithm string, opts ...weir.Option) (*weir.Limiter, error) {
	limit, err := weir.ParseLimit(fmt.Sprintf("%d/%dms %s", count, period.Milliseconds(), algorithm))
	if err != nil {
		return nil, err
	}
	return weir.New(name, limit, opts...)
}

func openGoLimiter(count int, period time.Duration) (allowFunc, error) {
	store, err := memorystore.New(&memorystore.Config{Tokens: uint64(count), Interval: period, DisablePurge: true})
	ctx := context.Background()
	return func(key string) (bool, error) {
		_, _, _, ok, err := store.Take(ctx, key)
		return ok, err
	}, err
}

func openThrottled(count int, period time.Duration) (allowFunc, error) {
	store, err := memstore.NewCtx(0) // a plain map, with no LRU list to keep
	if err != nil {
		return nil, err
	}
	lim, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerDuration(count, period), MaxBurst: count - 1})
	if err != nil {
		return nil, err
	}
	lim.SetMaxCASAttemptsLimit(math.MaxInt) // by default a contended key gets errors
	ctx := context.Background()
	return func(key string) (bool, error) {
		limited, _, err := lim.RateLimitCtx(ctx, key, 1)
		return !limited, err
	}, nil
}

func openTimeRate(count int, period time.Duration) (allowFunc, error) {
	var limiters sync.Map
	perSecond := rate.Limit(float64(count) / period.Seconds())
	return func(key string) (bool, error) {
		lim, ok := limiters.Load(key)
		if !ok {
			lim, _ = limiters.LoadOrStore(key, rate.NewLimiter(perSecond, count))
		}
		return lim.(*rate.Limiter).Allow(), nil
	}, nil
}

func openUlule(count int, period time.Duration) (allowFunc, error) {
	store := ululememory.NewStoreWithOptions(ulule.StoreOptions{})
	limit := ulule.Rate{Limit: int64(count), Period: period}
	ctx := context.Background()
	return func(key string) (bool, error) {
		state, err := store.Get(ctx, key, limit)
		return !state.Reached, err
	}, nil
}

func openHTTPRate(count int, period time.Duration) (allowFunc, error) {
	lim := httprate.NewRateLimiter(count, period, httprate.WithResponseHeaders(httprate.ResponseHeaders{}))
	req := new(http.Request)
	return func(key string) (bool, error) { return !lim.OnLimit(nil, req, key), nil }, nil
}
