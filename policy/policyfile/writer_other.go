//go:build !linux

package policyfile

func hasWriter(string) bool { return false }
