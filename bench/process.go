package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/weir/weir/internal/redistest"
)

const module = "github.com/weir/weir"

// build compiles the main package in dir, which is relative to the repository's root,
// with the dependencies of its own module. It returns the program's path.
func (s *scope) build(dir string) string {
	root := output("go", "list", "-m", "-f", "{{.Dir}}", module)
	program := filepath.Join(s.TempDir(), filepath.Base(dir))
	output("go", "build", "-C", filepath.Join(root, dir), "-o", program, ".")
	return program
}

// file writes content under dir, and returns its path.
func file(dir, name string, content []byte) string {
	path := filepath.Join(dir, name)
	must(0, os.MkdirAll(filepath.Dir(path), 0o700))
	return must(path, os.WriteFile(path, content, 0o600))
}

// freeAddress returns a loopback address that nothing listens on.
func (s *scope) freeAddress() string { return fmt.Sprintf("127.0.0.1:%d", redistest.FreePort(s)) }

// serve starts a server, which gets no variables but those in cmd.Env, and returns once
// it accepts connections on every address. It is stopped when the scope ends.
func (s *scope) serve(cmd *exec.Cmd, addresses ...string) {
	const patience = 20 * time.Second
	log := must(os.Create(filepath.Join(s.TempDir(), "log")))
	defer log.Close()
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, append([]string{}, cmd.Env...)
	must(0, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	s.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // which lets it stop workers of its own
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		<-exited
	})
	late := time.After(patience)
	for len(addresses) > 0 {
		if conn, err := net.Dial("tcp", addresses[0]); err == nil {
			_ = conn.Close()
			addresses = addresses[1:]
			continue
		}
		select {
		case <-time.After(10 * time.Millisecond):
			continue
		case <-exited:
		case <-late:
		}
		s.Fatalf("%v does not listen on %s:\n%s", cmd, addresses[0], must(os.ReadFile(log.Name())))
	}
}
