package llmapi

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/weir/weir/internal/inflate"
	"github.com/weir/weir/llm"
)

// A Report is what a call is to be charged for.
type Report struct {
	Model   string // as the answer names it, if it does
	Usage   llm.Usage
	Free    bool // the provider refused the call, or never got it
	Guessed bool // the answer did not say, so Usage is from sizes
}

// An Answer is fed the body of a call's answer as it passes, whole or streamed, and reads it in bounded memory.
type Answer struct {
	call    *Call
	failed  bool
	body    *inflate.Writer // nil if it is not read
	scanner scanner
	size    int
	usage   usageObject
	isFinal bool // usage is not only that which opens a stream of Messages

	isStream   bool
	line       []byte // the start of the line being read
	eventUsage bool   // the event being read has usage

	hidesUsage bool
	out        []byte // what Feed last returned, and then the start of an event that is held back
	released   int
	passing    bool // the event being read was too long to hold
}

// NewAnswer starts to read an answer. It may change h, to suit what Feed returns. The caller must call Close.
// After an error the answer can still be used, and its usage is guessed.
func (c *Call) NewAnswer(status int, h http.Header) (_ *Answer, err error) {
	a := &Answer{call: c, failed: status >= http.StatusMultipleChoices}
	if a.failed {
		return a, nil
	}
	a.isStream = strings.HasPrefix(strings.ToLower(h.Get("Content-Type")), "text/event-stream")
	a.scanner = scanner{onUsage: a.readUsage, deltasOnly: a.isStream && c.API == Responses}
	a.body, err = inflate.New(h, a.read)
	a.hidesUsage = c.addedUsage && a.isStream && err == nil && !a.body.IsCompressed()
	if a.hidesUsage {
		delete(h, "Content-Length")
	}
	return a, err
}

// Feed takes the next piece of the body, and returns what to pass on to the caller, which is valid until the next Feed.
// That is p, unless the event with the usage has to be taken out. Then it is the other events that are complete.
func (a *Answer) Feed(p []byte) []byte {
	if a.body == nil {
		return p
	}
	a.out, a.released = append(a.out[:0], a.out[a.released:]...), 0
	a.body.Feed(p)
	if !a.hidesUsage {
		return p
	}
	if a.passing || len(a.out)-a.released > maxKept {
		a.released, a.passing = len(a.out), true
	}
	return a.out[:a.released]
}

// Rest returns what Feed has held back of a body that ended in the middle of an event.
func (a *Answer) Rest() []byte {
	rest := a.out[a.released:]
	a.released = len(a.out)
	return rest
}

// read takes a piece of the decoded body.
func (a *Answer) read(p []byte) {
	a.size += len(p)
	if !a.isStream {
		a.scanner.feed(p)
		return
	}
	for line := range bytes.Lines(p) {
		if a.hidesUsage {
			a.out = append(a.out, line...)
		}
		a.readLine(line)
	}
}

// readLine takes a line of a stream, or a part of one.
func (a *Answer) readLine(p []byte) {
	const data = "data:"
	ends := p[len(p)-1] == '\n'
	for len(p) > 0 && len(a.line) < len(data) {
		if len(a.line) > 0 || p[0] < 0x80 { // or else it is of a byte order mark
			a.line = append(a.line, p[0])
		}
		p = p[1:]
	}
	if string(a.line) == data {
		a.scanner.feed(p)
	}
	if !ends {
		return
	}
	if string(a.line) == "\n" || string(a.line) == "\r\n" {
		a.endEvent()
	}
	a.line = a.line[:0]
}

func (a *Answer) endEvent() {
	if a.hidesUsage {
		if a.eventUsage && !a.scanner.hasChoice && !a.passing {
			a.out = a.out[:a.released]
		}
		a.released, a.passing = len(a.out), false
	}
	a.eventUsage = false
	a.scanner.reset()
}

func (a *Answer) readUsage(object []byte, inEnvelope bool) {
	_ = a.usage.read(object) // what cannot be read is guessed
	a.eventUsage, a.isFinal = true, !inEnvelope || a.call.API != Messages
}

// Close ends the body, which is whole unless it broke off, and returns what to charge.
func (a *Answer) Close(whole bool) Report {
	if a.body == nil {
		return Report{Usage: a.call.Estimate, Free: a.failed, Guessed: !a.failed}
	}
	a.body.Close()
	r := Report{Model: string(a.scanner.model), Usage: a.usage.usage()}
	output := r.Usage.OutputTokens()
	switch {
	case r.Usage != llm.Usage{} && a.isFinal && (whole || output > 0):
		return r
	case !whole && !a.isStream: // the provider had made all of it
		r.Usage, r.Guessed = a.call.Estimate, true
		return r
	case r.Usage.InputTokens() == 0:
		r.Usage.Tokens[llm.Input] = a.call.Estimate.Tokens[llm.Input]
	}
	seen := tokensIn(a.scanner.textBytes)
	if a.isStream {
		seen = max(seen, int64(a.scanner.pieces))
	} else if a.scanner.pieces == 0 && a.call.API != Embeddings {
		seen = tokensIn(a.size)
	}
	r.Usage.Tokens[llm.Output][llm.Text] += max(seen-output, 0)
	r.Guessed = true
	return r
}
