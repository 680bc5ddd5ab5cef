package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const wrkConnections = 64

// A reply is one answer, read whole.
type reply struct {
	status     int
	header     http.Header
	body, text string // text is the answer as it was sent
}

func ask(url, client string) reply {
	req := must(http.NewRequest(http.MethodGet, url, nil))
	req.Header.Set("X-Client", client)
	resp := must(http.DefaultClient.Do(req)) //nolint:bodyclose // it is, below
	defer resp.Body.Close()
	text := must(httputil.DumpResponse(resp, true))
	return reply{resp.StatusCode, resp.Header, string(must(io.ReadAll(resp.Body))), string(text)}
}

// admitted ends the scope unless the upstream's answer comes back.
func admitted(url, client string) reply {
	r := ask(url, client)
	if r.status != http.StatusOK || r.body != upstreamBody {
		panic(failure{fmt.Errorf("%s did not pass on the upstream's answer:\n%s", url, r.text)})
	}
	return r
}

// refusal spends a budget of one, and returns the 429 that follows.
func refusal(url string) reply {
	ask(url, "customer")
	r := ask(url, "customer")
	if r.status != http.StatusTooManyRequests {
		panic(failure{fmt.Errorf("%s did not refuse:\n%s", url, r.text)})
	}
	return r
}

// barrage has wrk send for d, and counts the answers with a status of 400 or more.
// wrk itself takes only whole seconds, but reports when it is interrupted.
func barrage(url string, d time.Duration, args ...string) (v volley, refused int64) {
	report := output("timeout", slices.Concat([]string{"--foreground", "--preserve-status", "-sINT", fmt.Sprint(d.Seconds()),
		"wrk", "-t1", fmt.Sprint("-c", wrkConnections), "-d1h", "-H", "X-Client: customer"}, args, []string{url})...)
	if strings.Contains(report, "Socket errors") {
		panic(failure{fmt.Errorf("not every request to %s was answered:\n%s", url, report)})
	}
	if strings.Contains(report, "Non-2xx") {
		refused = int64(figure(report, `responses: (\d+)`))
	}
	return volley{answers: int64(figure(report, `(\d+) requests in`)), abandoned: wrkConnections, perSecond: figure(report, `Requests/sec:\s+([\d.]+)`)}, refused
}

// succeeding is barrage where every answer is to be a success.
func succeeding(url string, d time.Duration, args ...string) volley {
	v, refused := barrage(url, d, args...)
	if refused > 0 {
		panic(failure{fmt.Errorf("%d of %d requests to %s failed", refused, v.answers, url)})
	}
	return v
}

// charged checks that each request that fire sends takes one unit of what remaining reads.
func charged(remaining func() int64, fire func() volley) func() float64 {
	return func() float64 {
		before, v := remaining(), fire()
		time.Sleep(50 * time.Millisecond) // for the requests that wrk abandoned
		checkCharged(v, before, remaining())
		return v.perSecond
	}
}

// admissions measures admitted requests a second.
func admissions(base string, d time.Duration) func() float64 {
	url := base + roomyPath
	return func() float64 {
		admitted(url, "customer")
		return succeeding(url, d).perSecond
	}
}

// chargedAdmissions is admissions at a proxy that tells what is left of the budget.
func chargedAdmissions(base string, d time.Duration) func() float64 {
	url := base + roomyPath
	return charged(func() int64 {
		return must(strconv.ParseInt(admitted(url, "customer").header.Get("X-Ratelimit-Remaining"), 10, 64))
	}, func() volley { return succeeding(url, d) })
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

// checks measures calls to /v1/check a second, at Weir or, if it does not count, at the floor.
func (s *scope) checks(address string, counts bool, d time.Duration) func() float64 {
	const body = `{"attributes": {"header.x-client": "customer"}}`
	url, args := "http://"+address+"/v1/check", s.posting(body)
	if !counts {
		return func() float64 { return succeeding(url, d, args...).perSecond }
	}
	return charged(func() int64 {
		resp := must(http.Post(url, "application/json", strings.NewReader(body))) //nolint:bodyclose // it is, below
		defer resp.Body.Close()
		return int64(figure(string(must(io.ReadAll(resp.Body))), `"remaining":(\d+)`))
	}, func() volley { return succeeding(url, d, args...) })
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
