package httpdoor

import (
	"net/http"

	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/rpcerror"
)

// Render is [exchange.Answer.Render] for a refusal or failure, in the protocol of the request: gRPC, Connect,
// the API of a model, or plain HTTP. It may change the answer's status.
func (c *Config) Render(h http.Header, r *http.Request, answer *exchange.Answer, buffer []byte) (body []byte) {
	protocol := rpcerror.ProtocolOf(r)
	if protocol == rpcerror.None && c.Door.Current().LLM != nil {
		protocol = rpcerror.LLM
	}
	if answer.Status == http.StatusUnauthorized {
		h.Set("WWW-Authenticate", "Bearer")
	}
	if c.ForwardAuth { // a gateway takes any 2xx for admission
		if protocol.FailsWith200() {
			protocol = rpcerror.None
		}
		if answer.Status/100 == 2 {
			answer.Status = answer.UsualStatus()
		}
	}
	return protocol.Render(h, r, answer, buffer)
}
