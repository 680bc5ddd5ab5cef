package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"slices"
	"sync"
	"time"
)

func ask(url, client string) reply { return fetch(request(url, "", "X-Client", client)) }

// admitted ends the scope unless the upstream's answer comes back.
func admitted(url, client string) http.Header {
	resp := ask(url, client)
	if resp.StatusCode != http.StatusOK || resp.body != upstreamBody {
		panic(failure{fmt.Errorf("%s did not pass on the upstream's answer: %s %s", url, resp.Status, resp.body)})
	}
	return resp.Header
}

// refusal spends a budget of one, and returns the text of the 429 that follows.
func refusal(url string) string {
	ask(url, "customer")
	resp := ask(url, "customer")
	if resp.StatusCode != http.StatusTooManyRequests {
		panic(failure{fmt.Errorf("%s did not refuse: %s %s", url, resp.Status, resp.body)})
	}
	return string(must(httputil.DumpResponse(resp.Response, false))) + resp.body
}

// admissions measures admitted requests a second.
func admissions(base string, d time.Duration, args ...string) func() float64 {
	url := base + roomyPath
	return func() float64 {
		admitted(url, "customer")
		return wrk(url, d, args...).perSecond
	}
}

// chargedAdmissions is admissions at a proxy that tells what is left of the budget.
func chargedAdmissions(base string, d time.Duration, args ...string) func() float64 {
	url := base + roomyPath
	return charged(func() int64 {
		return remainingIn(admitted(url, "customer"))
	}, func() volley { return wrk(url, d, args...) })
}

// refusals measures refused requests a second.
func refusals(base string, d time.Duration) func() float64 {
	url := base + spentPath
	return func() float64 {
		refusal(url)
		v, refused := barrage(url, d)
		if v.answers-refused > 1+int64(d/time.Minute) {
			panic(failure{fmt.Errorf("%s refused only %d of %d requests", url, refused, v.answers)})
		}
		return v.perSecond
	}
}

const (
	politeClients = 10
	floodRate     = 100 * floodedLimit
)

// politeP99 measures the 99th percentile of latency, in nanoseconds, of clients
// at half their limit, while another sends at floodRate.
func (s *scope) politeP99(base string, d time.Duration) func() float64 {
	const floodConnections, pace = 50, 2 * time.Second / floodedLimit
	url, transport := base+floodedPath, s.transport()
	return func() float64 {
		var (
			clients   sync.WaitGroup
			latencies [politeClients][]time.Duration
			errs      [politeClients]error
			over      = make(chan struct{})
		)
		for i := range politeClients {
			clients.Go(func() {
				time.Sleep(pace * time.Duration(i) / politeClients)
				latencies[i], errs[i] = askEvery(pace, over, transport, url, fmt.Sprint("polite-", i))
			})
		}
		n, start := max(int(floodRate*d.Seconds()), floodConnections), time.Now()
		report := func() string {
			defer clients.Wait()
			defer close(over)
			return output("h2load", "--h1", "-t1", fmt.Sprint("-c", floodConnections), fmt.Sprint("-n", n),
				fmt.Sprint("--rps=", floodRate/floodConnections), "-H", "X-Client: flooder", url)
		}()
		must(0, errors.Join(errs[:]...))
		passed, refused := figure(report, `(\d+) 2xx`), figure(report, `(\d+) 4xx`)
		if int(passed+refused) != n || passed > floodedLimit*(1+time.Since(start).Seconds())+1 {
			s.Fatalf("%s did not hold the flood to its limit:\n%s", url, report)
		}
		all := slices.Concat(latencies[:]...)
		slices.Sort(all)
		return float64(all[len(all)*99/100])
	}
}

// askEvery times requests, all of which are to be admitted, until over is closed.
func askEvery(pace time.Duration, over <-chan struct{}, via http.RoundTripper, url, client string) (latencies []time.Duration, err error) {
	req, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("X-Client", client)
	for turns := time.Tick(pace); ; {
		start := time.Now()
		resp, err := via.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if err != nil || string(body) != upstreamBody {
			return nil, errors.Join(err, fmt.Errorf("%s answered a client within its limit with %s", url, resp.Status))
		}
		latencies = append(latencies, time.Since(start))
		select {
		case <-turns:
		case <-over:
			return latencies, nil
		}
	}
}
