package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/exchange"
)

const (
	maxBatchChecks = 1000
	maxBatchBytes  = 1 << 20 // beyond the largest check
)

// A batchBody keeps its checks as text, so that one which cannot be read fails alone.
type batchBody struct {
	Checks []jsontext.Value `json:"checks"`
}

// leniency leaves the faults that only spoil one check to be found when that is read.
var leniency = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func (*batchBody) help() (fields, example string) {
	return "checks", `{"checks": [{"attributes": {"key": "42"}}]}`
}

func (b *batchBody) validate() error {
	if b.Checks == nil {
		return errors.New(expectations["checks"])
	}
	if len(b.Checks) > maxBatchChecks {
		return fmt.Errorf("there are %d checks, and the most is %d", len(b.Checks), maxBatchChecks)
	}
	return nil
}

// batch serves POST /v1/batch. Its checks run side by side, so that they share calls to the store.
func (a *api) batch(w http.ResponseWriter, r *http.Request) error {
	c := a.newChecker()
	var body batchBody
	if err := read(r, &body, maxBatchBytes+c.needs.largestCheck(), leniency); err != nil {
		return err
	}
	const usualReply = 256
	buffers, replies := make([]byte, usualReply*len(body.Checks)), make([]reply, len(body.Checks))
	sideBySide(len(body.Checks), func(i int) {
		replies[i] = c.checkText(r.Context(), body.Checks[i], buffers[i*usualReply:][:0:usualReply])
	})

	text := append(make([]byte, 0, len(buffers)), `{"answers":[`...)
	for i, reply := range replies {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(text, reply.text...)
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(text)+len("]}\n")))
	writeJSON(w, http.StatusOK, append(text, "]}"...))
	return nil
}

// checkText is check for one of a batch.
func (c checker) checkText(ctx context.Context, text, buffer []byte) reply {
	if most := c.needs.largestCheck(); int64(len(text)) > most {
		return problem(buffer, exchange.Problem(http.StatusRequestEntityTooLarge, fmt.Sprintf("the check is over %d bytes", most), 0))
	}
	var body checkBody
	if err := decode(text, &body); err != nil {
		return problem(buffer, exchange.Problem(http.StatusBadRequest, err.Error(), 0))
	}
	return c.check(ctx, &body, buffer)
}
