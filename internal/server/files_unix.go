//go:build unix

package server

import (
	"math"
	"syscall"
)

// maxOpenFiles returns the process's limit, which Go has raised as far as it may.
func maxOpenFiles() uint64 {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxUint64
	}
	return uint64(limit.Cur) //nolint:unconvert // it is signed on FreeBSD
}
