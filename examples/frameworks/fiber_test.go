package frameworks_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gofiber/fiber/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

// forFiber runs the rest of Fiber's chain inside limit, so that a concurrency slot is held meanwhile.
// Rules see the response's status. For its cost, call weirhttp.SetCost(c.Context(), n).
func forFiber(limit func(http.Handler) http.Handler) fiber.Handler {
	return func(c fiber.Ctx) error {
		// Fiber reuses the memory of its strings, and Weir may keep a key, so the header is parsed into new ones.
		r, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(c.Request().Header.Header())))
		if err != nil {
			return fiber.ErrBadRequest
		}
		body := c.Request().Body()
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		r.RemoteAddr = c.RequestCtx().RemoteAddr().String()

		answer, admitted := httptest.NewRecorder(), false
		limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			admitted = true
			c.SetContext(r.Context())
			if err = c.Next(); err != nil {
				err = c.App().ErrorHandler(c, err) // now, since it sets the status
			}
			w.WriteHeader(c.Response().StatusCode())
		})).ServeHTTP(answer, r.WithContext(c.Context()))

		for name := range answer.Header() {
			c.Set(name, answer.Header().Get(name))
		}
		if admitted {
			return err
		}
		return c.Status(answer.Code).Send(answer.Body.Bytes())
	}
}

func callFiber(app *fiber.App, r *http.Request) string {
	answer, err := app.Test(r, fiber.TestConfig{})
	if err != nil {
		return err.Error()
	}
	defer answer.Body.Close()
	return fmt.Sprintf("%d remaining=%s", answer.StatusCode, answer.Header.Get("X-RateLimit-Remaining"))
}

func Example_fiber() {
	app := fiber.New()
	get := func() string { return callFiber(app, httptest.NewRequest(http.MethodGet, "/", nil)) }
	app.Use(forFiber(weirhttp.PerIP("1 concurrent")))
	app.Get("/", func(c fiber.Ctx) error {
		fmt.Println("while the handler runs:", get())
		return c.SendString("hello")
	})

	fmt.Println(get())
	fmt.Println(get())
	// Output:
	// while the handler runs: 429 remaining=0
	// 200 remaining=0
	// while the handler runs: 429 remaining=0
	// 200 remaining=0
}

func TestRulesSeeFibersBodyAndStatus(t *testing.T) {
	rule := policy.Rule{
		Name: "login", Key: []string{"body.user"}, Limit: weir.MustLimit("3/hour"),
		RefundIf: policy.Match{"response.status": {"2xx"}},
	}
	app := fiber.New()
	app.Use(forFiber(weirhttp.Enforce(policyOf(t, rule))))
	app.Post("/", func(c fiber.Ctx) error {
		if c.FormValue("password") != "right" {
			return fiber.ErrUnauthorized
		}
		return nil
	})
	for i, step := range [][2]string{
		{"user=ada&password=right", "200 remaining=2"}, // which is refunded
		{"user=ada", "401 remaining=2"},
		{"user=bob", "401 remaining=2"},
		{"user=ada", "401 remaining=1"},
		{"user=ada", "401 remaining=0"},
		{"user=ada&password=right", "429 remaining=0"},
	} {
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(step[0]))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		if got := callFiber(app, r); got != step[1] {
			t.Errorf("login %d got %s, want %s", i+1, got, step[1])
		}
	}
}
