package server

import (
	"syscall"
	"testing"
)

func TestTheDefaultBoundLeavesFilesToSpare(t *testing.T) {
	var before syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &before); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 600, Max: before.Max}); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &before) }()
	if got := DefaultMaxConnections(); got != 100 {
		t.Errorf("with 600 files a listener takes %d connections, want 100", got)
	}
}
