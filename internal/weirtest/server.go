package weirtest

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

// A Server is a running weir serve. Several can run at once.
type Server struct {
	// Proxy, API and Admin are the listeners' base URLs; empty for one that is off.
	Proxy, API, Admin string

	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// Serve starts weir serve with args, and returns once it accepts connections.
// The process is killed when the test ends.
func Serve(t testing.TB, args ...string) *Server {
	t.Helper()
	return Env{}.Serve(t, args...)
}

// Serve is the function [Serve] with these variables.
func (env Env) Serve(t testing.TB, args ...string) *Server {
	t.Helper()
	s := &Server{t: t, exited: make(chan struct{})}
	s.cmd = env.command(t.Context(), t, append([]string{"serve"}, args...))
	s.cmd.Stdout, s.cmd.Stderr = &s.stdout, &s.stderr
	if err := s.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = s.cmd.Wait()
		close(s.exited)
	}()
	t.Cleanup(func() {
		<-s.exited
		if log := s.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic") {
			t.Error("weir raced or panicked")
		}
		if t.Failed() {
			t.Logf("weir's log:\n%s", s.Log())
		}
	})

	s.AwaitLog(`"msg":"ready"`)
	urls := map[string]string{}
	for line := range strings.Lines(s.Log()) {
		var entry struct{ Msg, Listener, URL string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "listening" {
			urls[entry.Listener] = entry.URL
		}
	}
	s.Proxy, s.API, s.Admin = urls["proxy"], urls["api"], urls["admin"]
	return s
}

// Log returns what the server has logged so far, as JSON lines.
func (s *Server) Log() string { return s.stderr.String() }

// AwaitLog waits until the log contains text.
func (s *Server) AwaitLog(text string) {
	s.t.Helper()
	s.await(&s.stderr, text)
}

// AwaitStdout waits until standard output contains text, and returns all of it.
func (s *Server) AwaitStdout(text string) string {
	s.t.Helper()
	s.await(&s.stdout, text)
	return s.stdout.String()
}

func (s *Server) await(out *output, text string) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		hopeless := !s.Running() || time.Now().After(deadline)
		if strings.Contains(out.String(), text) {
			return
		}
		if hopeless {
			s.t.Fatalf("weir never printed %q", text)
		}
	}
}

// Signal sends the process a signal.
func (s *Server) Signal(sig os.Signal) {
	s.t.Helper()
	if err := s.cmd.Process.Signal(sig); err != nil {
		s.t.Fatal(err)
	}
}

// Running reports whether the process has yet to exit.
func (s *Server) Running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return true
	}
}

// Wait waits for the process to exit, and returns its exit code; -1 if a
// signal killed it.
func (s *Server) Wait() int {
	s.t.Helper()
	select {
	case <-s.exited:
	case <-time.After(patience):
		s.t.Fatal("weir did not exit")
	}
	return s.cmd.ProcessState.ExitCode()
}

// output is text that one goroutine writes while another reads it.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
