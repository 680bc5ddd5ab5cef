package main

import (
	"fmt"
	"os"
	"slices"
)

// A scope owns servers and files, as a test would, and releases them when it ends.
type scope struct{ cleanups []func() }

// failure is the panic that ends a scope early.
type failure struct{ error }

// inScope runs body and returns what made it fail, if anything did.
func inScope(body func(*scope)) (err error) {
	s := new(scope)
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
		if cause := recover(); cause != nil {
			f, ok := cause.(failure)
			if !ok {
				panic(cause)
			}
			err = f.error
		}
	}()
	body(s)
	return nil
}

// must ends the scope if err is set.
func must[T any](value T, err error) T {
	if err != nil {
		panic(failure{err})
	}
	return value
}

func (*scope) Helper()                           {}
func (s *scope) Cleanup(f func())                { s.cleanups = append(s.cleanups, f) }
func (*scope) Fatalf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func (s *scope) TempDir() string {
	dir := must(os.MkdirTemp("", "weir-bench-"))
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
