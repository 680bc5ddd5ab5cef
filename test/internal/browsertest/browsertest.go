// Package browsertest drives a real headless Chromium for tests.
package browsertest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

const (
	lifetime = 3 * time.Minute  // of a browser, so that a stuck test ends
	patience = 20 * time.Second // of Await
)

// A Page is a browser with one tab. Its methods fail the test on an error.
type Page struct {
	t   testing.TB
	ctx context.Context

	outage atomic.Bool
}

// Open starts Chromium, which ends with the test, and loads url at desktop size in the light theme.
// An exception or console error fails the test, unless it is the report of an HTTP status of 400 or 401.
// Without chromium on PATH the test is skipped, or fails if CI is set.
func Open(t testing.TB, url string) *Page {
	t.Helper()
	program, err := exec.LookPath("chromium")
	if err != nil {
		if os.Getenv("CI") != "" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	opts := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
	})
	if os.Geteuid() == 0 {
		opts = append(opts, chromedp.NoSandbox) // it will not start as root otherwise
	}
	ctx, expire := context.WithTimeout(context.Background(), lifetime)
	ctx, quit := chromedp.NewExecAllocator(ctx, opts...)
	ctx, closeTab := chromedp.NewContext(ctx)

	p := &Page{t: t, ctx: ctx}

	messages, drained := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(drained)
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Type == "error" && !p.expects(m) {
				t.Errorf("the browser's console: %s (%s)", m.Text, m.URL)
			}
		}
	}()
	t.Cleanup(func() { closeTab(); quit(); expire(); <-drained })

	p.Desktop()
	p.Dark(false)
	p.Go(url)
	return p
}

// expects tells the browser's own note of a failed call that a page is to handle.
func (p *Page) expects(m chromedp.ConsoleMessage) bool {
	rejected := strings.Contains(m.Text, "status of 400") || strings.Contains(m.Text, "status of 401")
	return m.Source == "network" && (rejected || p.outage.Load())
}

// ExpectOutage lets the page's calls fail in any way from now on.
func (p *Page) ExpectOutage() { p.outage.Store(true) }

// Do runs chromedp actions.
func (p *Page) Do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, steps...); err != nil {
		p.t.Fatal(err)
	}
}

// Go loads url.
func (p *Page) Go(url string) { p.t.Helper(); p.Do(chromedp.Navigate(url)) }

// Type presses keys, which may be those of chromedp's package kb.
func (p *Page) Type(keys string) { p.t.Helper(); p.Do(chromedp.KeyEvent(keys)) }

// Click clicks the middle of what selector finds, once nothing covers that. It clicks the same place again after each pause.
// The page aims and clicks in one step, since a refresh could move the target between the two.
func (p *Page) Click(selector string, pauses ...time.Duration) {
	p.t.Helper()
	const click = `document.elementFromPoint(...window.clickAt)
		.dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true, detail: %d}))`
	p.Await(fmt.Sprintf(`(() => {
		const target = document.querySelector(%q);
		if (!target) return false;
		target.scrollIntoView({block: "center"});
		const box = target.getBoundingClientRect();
		window.clickAt = [box.x + box.width / 2, box.y + box.height / 2];
		if (!target.contains(document.elementFromPoint(...window.clickAt))) return false;
		target.focus();
		`+click+`;
		return true;
	})()`, selector, 1))
	for i, pause := range pauses {
		time.Sleep(pause)
		Eval[bool](p, fmt.Sprintf(click, i+2))
	}
}

// Shows reports whether all of what selector finds is inside the window.
func (p *Page) Shows(selector string) bool {
	p.t.Helper()
	return Eval[bool](p, fmt.Sprintf(`{
		const box = document.querySelector(%q).getBoundingClientRect();
		box.height > 0 && box.top >= 0 && box.bottom <= innerHeight;
	}`, selector))
}

// Desktop makes the window 1280 pixels wide.
func (p *Page) Desktop() { p.t.Helper(); p.Do(chromedp.EmulateViewport(1280, 800)) }

// Phone makes the window 360 pixels wide.
func (p *Page) Phone() { p.t.Helper(); p.Do(chromedp.EmulateViewport(360, 740)) }

// Dark sets whether the user prefers a dark theme.
func (p *Page) Dark(dark bool) {
	p.t.Helper()
	scheme := &emulation.MediaFeature{Name: "prefers-color-scheme", Value: "light"}
	if dark {
		scheme.Value = "dark"
	}
	media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{scheme}}
	if _, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, media); err != nil {
		p.t.Fatal(err)
	}
}

// Eval returns the value of a JavaScript expression.
func Eval[T any](p *Page, expression string) T {
	p.t.Helper()
	v, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	if err != nil {
		p.t.Fatalf("%s: %v", expression, err)
	}
	return v
}

// Await waits until a JavaScript expression is truthy.
func (p *Page) Await(expression string) {
	p.t.Helper()
	for end := time.Now().Add(patience); !Eval[bool](p, "!!("+expression+")"); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(end) {
			p.t.Fatalf("never true: %s\nThe page says:\n%.3000s", expression, Eval[string](p, "document.body.innerText"))
		}
	}
}

// Overflows reports whether the page scrolls sideways.
func (p *Page) Overflows() bool {
	p.t.Helper()
	return Eval[bool](p, "document.documentElement.scrollWidth > document.documentElement.clientWidth")
}

// Screenshot saves the whole page as name.png in the directory $SCREENSHOTS, if that is set.
func (p *Page) Screenshot(name string) {
	p.t.Helper()
	dir := os.Getenv("SCREENSHOTS")
	if dir == "" {
		return
	}
	png, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(100))
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, name+".png"), png, 0o600)
	}
	if err != nil {
		p.t.Fatal(err)
	}
}
