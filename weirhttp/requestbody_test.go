package weirhttp

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/policy"
)

// echoUnder answers with the request's body, under one rule on body.user for each action.
func echoUnder(t *testing.T, actions []policy.Action, opts ...Option) http.Handler {
	var rules []policy.Rule
	for i, action := range actions {
		rules = append(rules, policy.Rule{Name: string(rune('a' + i)), Limit: weir.MustLimit("1/hour"), Key: []string{"body.user"}, Action: action})
	}
	pol, err := policy.New(policy.Config{Rules: rules})
	if err != nil {
		t.Fatal(err)
	}
	return Enforce(pol, opts...)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
}

func postChunked(h http.Handler, body string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", io.MultiReader(strings.NewReader(body)))
	r.Header.Set("Content-Type", "application/json")
	h.ServeHTTP(w, r)
	return w
}

func TestABodyThatAShadowRuleCannotReadArrivesWhole(t *testing.T) {
	shadow, enforced := policy.ActionShadow, policy.Rule{}.Action
	for _, sent := range []string{`{"user":`, strings.Repeat(" ", 101) + `{"user":"ann"}`, strings.Repeat("0123456", 1000)} {
		if w := postChunked(echoUnder(t, []policy.Action{shadow, shadow}, WithMaxBodySize(100)), sent); w.Code != 200 || w.Body.String() != sent {
			t.Errorf("got %d, and %d bytes of %d", w.Code, w.Body.Len(), len(sent))
		}
		after := postChunked(echoUnder(t, []policy.Action{shadow, enforced}, WithMaxBodySize(100)), sent)
		if alone := postChunked(echoUnder(t, []policy.Action{enforced}, WithMaxBodySize(100)), sent); after.Body.String() != alone.Body.String() {
			t.Errorf("a rule answers %s after a shadow rule, and %s alone", after.Body, alone.Body)
		}
	}
}

// holdAllRoom has a body arrive that takes all but smallBody of the room for bodies, until free is called.
// It fails if any of that room is taken already.
func holdAllRoom(t *testing.T) (free func()) {
	const room = 256 << 20
	body, sender := io.Pipe()
	read := make(chan error)
	go func() {
		_, _, err := httpdoor.ReadBody(body, room, room)
		_ = body.Close()
		read <- err
	}()
	_, _ = sender.Write(make([]byte, room-smallBody))
	_, _ = sender.Write(nil) // returns once the reader has counted all before it
	return func() {
		_ = sender.Close()
		if err := <-read; err != nil {
			t.Errorf("some of the room was taken: %v", err)
		}
	}
}

func TestALargeBodyGets503WhileOthersTakeAllTheRoom(t *testing.T) {
	var log bytes.Buffer
	h := echoUnder(t, make([]policy.Action, 1), WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	large := `{"user":"ann"}` + strings.Repeat(" ", smallBody)

	free := holdAllRoom(t)
	refused, small := postChunked(h, large), postChunked(h, `{"user":"bob"}`)
	free()
	if refused.Code != 503 || small.Code != 200 || !strings.Contains(log.String(), "256 MiB") {
		t.Errorf("a large body got %d and a small one %d; the log has %q", refused.Code, small.Code, &log)
	}
	if w := postChunked(h, large); w.Code != 200 {
		t.Errorf("with room, and nothing charged, it got %d", w.Code)
	}
}

func TestAHeldBodyIsReadAheadOnlySoFar(t *testing.T) {
	for others, want := range map[int64]int{0: maxReadAhead, maxHeldBytes: smallBody} {
		synctest.Test(t, func(t *testing.T) {
			h, sent := PerIP("1/hour queue 1")(http.NotFoundHandler()), bytes.NewReader(make([]byte, 2*want))
			h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Minute, cancel)
			heldBytes.Add(others)
			h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/", sent))
			synctest.Wait()
			if read, left := 2*want-sent.Len(), heldBytes.Add(-others); read <= want || read > want+4<<10 || left != 0 {
				t.Errorf("%d bytes were read, want just over %d; %d are still counted", read, want, left)
			}
		})
	}
}
