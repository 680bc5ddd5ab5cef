package api

import (
	"net/http"
	"slices"
	"strconv"

	"github.com/weir/weir/internal/roundup"
)

// A call serves a POST. With an error, it has written nothing.
type call func(http.ResponseWriter, *http.Request) error

// check serves POST /v1/check.
func (a *api) check(w http.ResponseWriter, r *http.Request) error {
	c := a.newChecker()
	var body checkBody
	if err := read(r, &body, c.needs.largestCheck()); err != nil {
		return err
	}
	reply := c.check(r.Context(), &body, make([]byte, 0, 256))
	if reply.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.FormatInt(roundup.RetrySeconds(reply.retryAfter), 10))
	}
	writeJSON(w, reply.status, reply.text)
	return nil
}

// settle serves POST /v1/settle.
func (a *api) settle(w http.ResponseWriter, r *http.Request) error {
	decider := a.door.Current()
	needs := a.needsOf(decider)
	var body settleBody
	if err := read(r, &body, needs.largestSettlement()); err != nil {
		return err
	}
	end := ending{supplied: body.Attributes}
	if body.Response != nil {
		var err error
		end.response, err = body.Response.read(needs.ResponseBody)
		if err != nil { // its slots are still to be freed
			a.door.LogFailure(r.Context(), "a response could not be read for its cost", err)
		}
	}
	if err := decider.Policy.Settle(r.Context(), body.Ticket, end); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, []byte(`{"settled":true}`))
	return nil
}

// showNeeds serves GET /v1/needs.
func (a *api) showNeeds(w http.ResponseWriter, _ *http.Request) error {
	writeJSON(w, http.StatusOK, slices.Clip(a.needsOf(a.door.Current()).text))
	return nil
}

// renew serves POST /v1/renew.
func (a *api) renew(w http.ResponseWriter, r *http.Request) error {
	var body renewBody
	if err := read(r, &body, maxCallBytes); err != nil {
		return err
	}
	if err := a.door.Current().Policy.Renew(r.Context(), body.Ticket); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, []byte(`{"renewed":true}`))
	return nil
}
