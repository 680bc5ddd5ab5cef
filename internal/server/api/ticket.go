package api

import "net/http"

var (
	settleForm = form{
		fields:      []string{"ticket", "attributes"},
		needsTicket: true,
		example:     `{"ticket": "...", "attributes": {"response.status": 200}}`,
	}
	renewForm = form{fields: []string{"ticket"}, needsTicket: true, example: `{"ticket": "..."}`}
)

// settle serves POST /v1/settle.
func (a *api) settle(w http.ResponseWriter, r *http.Request, x *exchange) {
	if err := a.policies.Current().Settle(r.Context(), x.request.ticket, &x.request.attributes); err != nil {
		a.fail(w, err)
		return
	}
	writeJSON(w, `{"settled":true}`)
}

// renew serves POST /v1/renew.
func (a *api) renew(w http.ResponseWriter, r *http.Request, x *exchange) {
	if err := a.policies.Current().Renew(r.Context(), x.request.ticket); err != nil {
		a.fail(w, err)
		return
	}
	writeJSON(w, `{"renewed":true}`)
}
