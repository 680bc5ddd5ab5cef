package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/testing/llmtest"
)

func init() { groups["llm"] = benchLLM }

const (
	llmCallers = 16
	llmRules   = `llm: {prices: {m: {input: 0.003, output: 0.015}}}
rules:
  - {name: tokens, key: [bearer, llm.model], limit: 1T/month, cost: llm.tokens}
  - {name: budget, key: bearer, limit: $1M/month, cost: llm.cost}`
)

// A recordedModel answers each call with a stream that the mock provider made once, so that it takes little of the CPUs.
type recordedModel struct {
	events   [][]byte
	together bool // they are written at once, and not one by one
}

func recordModel(path string) *recordedModel {
	r := httptest.NewRequest(http.MethodPost, path, strings.NewReader(`{"model":"m","stream":true,"stream_options":{"include_usage":true}}`))
	r.Header.Set(llmtest.Output, "500")
	w := httptest.NewRecorder()
	new(llmtest.Provider).ServeHTTP(w, r)
	return &recordedModel{events: bytes.SplitAfter(w.Body.Bytes(), []byte("\n\n"))}
}

func (m *recordedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range m.events {
		_, _ = w.Write(event)
		if !m.together {
			w.(http.Flusher).Flush()
		}
	}
}

// A modelProxy is weir serve in front of a model.
type modelProxy struct {
	url string
	pid int
}

func (s *scope) modelProxy(program, path, policy string, model http.Handler) modelProxy {
	upstream, listen := httptest.NewServer(model), s.freeAddress()
	s.Cleanup(upstream.Close)
	cmd := exec.Command(program, "serve", "--policy", file(s.TempDir(), "policy.yaml", []byte(policy)), "--listen", listen,
		"--api", "off", "--admin", s.freeAddress(), "--state", "none", "--upstream", upstream.URL)
	s.serve(cmd, listen)
	return modelProxy{"http://" + listen + path, cmd.Process.Pid}
}

var modelClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: llmCallers, DisableCompression: true}}

// call reads a whole answer, and returns how long its first byte took.
func (p modelProxy) call(body []byte) time.Duration {
	r := must(http.NewRequest(http.MethodPost, p.url, bytes.NewReader(body)))
	r.Header = http.Header{"Authorization": {"Bearer a"}, "Content-Type": {"application/json"}}
	start := time.Now()
	resp, err := modelClient.Do(r)
	if err != nil || resp.StatusCode != http.StatusOK {
		panic(failure{fmt.Errorf("a call to a model got %v: %w", resp, err)})
	}
	defer resp.Body.Close()
	must(resp.Body.Read(make([]byte, 1)))
	first := time.Since(start)
	must(io.Copy(io.Discard, resp.Body))
	return first
}

func (p modelProxy) perSecond(body []byte, d time.Duration) func() float64 {
	return func() float64 {
		var calls atomic.Int64
		var callers sync.WaitGroup
		start := time.Now()
		for range llmCallers {
			callers.Go(func() {
				for ; time.Since(start) < d; calls.Add(1) {
					p.call(body)
				}
			})
		}
		callers.Wait()
		return float64(calls.Load()) / time.Since(start).Seconds()
	}
}

// firstByte returns a percentile, in milliseconds, of n calls that are made one at a time.
func (p modelProxy) firstByte(body []byte, n, percentile int) func() float64 {
	return func() float64 {
		times := make([]time.Duration, n)
		for i := range times {
			times[i] = p.call(body)
		}
		slices.Sort(times)
		return times[n*percentile/100].Seconds() * 1000
	}
}

// peakMiB returns the most memory that the process has had.
func (p modelProxy) peakMiB() float64 {
	return figure(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid)))), `VmHWM:\s+(\d+) kB`) / 1024
}

func chatRequest(content string) []byte {
	return fmt.Appendf(nil, `{"model":"m","stream":true,"max_tokens":500,"messages":[{"role":"user","content":%s}]}`, content)
}

func withImages(mebibytes int) []byte {
	image := `{"type":"image_url","image_url":{"url":"data:image/png;base64,` + strings.Repeat("iVBO", 1<<18) + `"}}`
	return chatRequest("[" + strings.Join(slices.Repeat([]string{image}, mebibytes), ",") + "]")
}

func benchLLM(h *harness) error {
	defer h.lengthenRounds(15)()
	t := &table{
		title:   "Language models through the proxy",
		note:    fmt.Sprintf("A prompt of 32 KiB and a stream of 500 events, under a token rule and a budget. %d callers and the model share the CPUs.", llmCallers),
		columns: []string{"case", "with rules", "with none", "figure", "target", "result"},
	}
	defer h.print(t)
	return inScope(func(run *scope) {
		program := run.build("cmd/weir")
		pair := func(path string, model http.Handler) (ruled, plain modelProxy) {
			return run.modelProxy(program, path, llmRules, model), run.modelProxy(program, path, "rules: []", model)
		}
		const chat, line = "/v1/chat/completions", `A line of a prompt, with a \"quotation\" and a café in it, as prompts have.\n`
		promptOf := func(kibibytes int) []byte {
			return chatRequest(`"` + strings.Repeat(line, kibibytes<<10/len(line)) + `"`)
		}
		prompt := promptOf(32)
		for _, c := range []struct {
			label, path string
			together    bool
			prompt      []byte
		}{
			{"Chat, calls a second", chat, false, prompt},
			{"Messages, calls a second", "/v1/messages", false, prompt},
			{"Chat, a prompt of 320 KiB", chat, false, promptOf(320)},
			{"Chat, the events all at once", chat, true, prompt},
			{"Messages, the events all at once", "/v1/messages", true, prompt},
		} {
			if h.wants(c.label) {
				model := recordModel(c.path)
				model.together = c.together
				ruled, plain := pair(c.path, model)
				m := h.alternate(ruled.perSecond(c.prompt, h.round), plain.perSecond(c.prompt, h.round))
				t.add(c.label, fmt.Sprintf("%.0f", m[0]), fmt.Sprintf("%.0f", m[1]), ratioCell(m[0]/m[1]), "at least 0.80x", metCell(m[0]/m[1] >= 0.8))
			}
		}
		model := recordModel(chat)
		model.together = true
		ms := func(figure float64) string { return fmt.Sprintf("%.2f ms", figure) }
		if label := "p99 to the first token, one caller"; h.wants(label) {
			ruled, plain := pair(chat, model)
			m := h.alternate(ruled.firstByte(prompt, 500, 99), plain.firstByte(prompt, 500, 99))
			t.add(label, ms(m[0]), ms(m[1]), ms(m[0]-m[1])+" more", "under 1 ms more", metCell(m[0]-m[1] < 1))
		}
		if label := "20 MiB of images"; h.wants(label) {
			ruled, plain := pair(chat, model)
			small, large := withImages(2), withImages(20)
			grown := func(p modelProxy) float64 {
				p.call(prompt)
				before := p.peakMiB()
				p.call(large)
				return p.peakMiB() - before
			}
			ours, theirs := grown(ruled), grown(plain)
			t.add(label+", memory", fmt.Sprintf("%.0f MiB", ours), fmt.Sprintf("%.0f MiB", theirs), ratioCell(ours/20)+" its size", "under 2x", metCell(ours < 40))
			m := h.alternate(ruled.firstByte(large, 5, 50), plain.firstByte(large, 5, 50), ruled.firstByte(small, 5, 50))
			t.add(label+", time", ms(m[0]), ms(m[1]), ratioCell(m[0]/m[2])+" that of 2 MiB", "about 10x", metCell(m[0]/m[2] < 13))
		}
	})
}
