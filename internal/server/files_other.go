//go:build !unix

package server

import "math"

func maxOpenFiles() uint64 { return math.MaxUint64 }
