package weirhttp

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/quota"
)

// maxRefusalBody is the most of a refusal that is kept, for the caller to get if the retry is not made.
const maxRefusalBody = 1 << 20

// answerOf reads what a response says of the partner's limits.
func answerOf(resp *http.Response) quota.Report {
	a := quota.Parse(resp.StatusCode, resp.Header, time.Now())
	if resp.StatusCode == http.StatusForbidden && !a.Refused && quota.FromGitHub(resp.Header) {
		if start, _ := peekBody(resp); quota.IsSecondaryLimit(start) {
			a.Refused, a.Global, a.HasRetryAfter, a.RetryAfter = true, true, true, quota.GitHubWait
		}
	}
	return a
}

// retryingSDKs are headers that only SDKs with retries of their own send: OpenAI's, Anthropic's and others
// that Stainless makes, Stripe's, and those of AWS. To retry beneath them would multiply the attempts.
var retryingSDKs = []string{"X-Stainless-Retry-Count", "X-Stripe-Client-User-Agent", "Amz-Sdk-Request"}

// safeToResend reports whether a refused request may be sent again. A 429 or 403 was not acted
// on. A 503 may come from a gateway whose service had begun.
func safeToResend(r *http.Request, refusal *http.Response) bool {
	forbids := func(name string) bool { return strings.EqualFold(refusal.Header.Get(name), "false") }
	if hasBody(r) && r.GetBody == nil || forbids("X-Should-Retry") || forbids("Stripe-Should-Retry") {
		return false
	}
	for _, name := range retryingSDKs {
		if r.Header[name] != nil {
			return false
		}
	}
	switch r.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return refusal.StatusCode != http.StatusServiceUnavailable ||
		r.Header.Get("Idempotency-Key") != "" || r.Header.Get("X-Idempotency-Key") != ""
}

func hasBody(r *http.Request) bool { return r.Body != nil && r.Body != http.NoBody }

// rewound returns r with its body at the start, or nil if that cannot be had.
func rewound(r *http.Request) *http.Request {
	if !hasBody(r) {
		return r
	}
	body, err := r.GetBody()
	if err != nil {
		return nil
	}
	again := *r
	again.Body = body
	return &again
}

// peekBody returns the start of resp's body and whether that is all of it. It leaves all of it to be read.
func peekBody(resp *http.Response) (start []byte, whole bool) {
	body := cmp.Or(resp.Body, io.ReadCloser(http.NoBody))
	start, err := io.ReadAll(io.LimitReader(body, maxRefusalBody))
	rest := io.Reader(body)
	if err != nil {
		rest = httpdoor.FailedReader{Err: err}
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), rest), body}
	return start, err == nil && len(start) < maxRefusalBody
}

// detachBody moves resp's body into memory, so that it holds no connection during a pause. It reports whether it could.
func detachBody(resp *http.Response) bool {
	start, whole := peekBody(resp)
	if !whole {
		return false
	}
	_ = resp.Body.Close()
	resp.Body = io.NopCloser(bytes.NewReader(start))
	return true
}
