package table

import (
	"testing"
	"unsafe"
)

func TestShardsShareNoCacheLine(t *testing.T) {
	if size := unsafe.Sizeof(Shard{}); size%64 != 0 {
		t.Errorf("a Shard takes %d bytes; pad it to a multiple of 64", size)
	}
}
