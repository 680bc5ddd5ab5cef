package policyfile

import (
	"maps"
	"os"

	"github.com/zeebo/xxh3"
)

// Files up to this size are also told apart by content, since one can be written twice in a tick of the file system's clock.
const maxSummed = 64 << 10

// A stamp tells one version of a file, reached through any symlinks, from the next.
type stamp struct {
	info os.FileInfo // nil if there is no regular file
	sum  uint64
}

func stampOf(path string) stamp {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return stamp{}
	}
	s := stamp{info: info}
	if info.Size() <= maxSummed {
		data, _ := os.ReadFile(path) // loading reports a file that cannot be read
		s.sum = xxh3.Hash(data)
	}
	return s
}

func (s stamp) size() int64 {
	if s.info == nil {
		return 0
	}
	return s.info.Size()
}

func (s stamp) equal(t stamp) bool {
	if s.info == nil || t.info == nil {
		return s.info == t.info
	}
	return os.SameFile(s.info, t.info) && s.sum == t.sum && s.size() == t.size() &&
		s.info.Mode() == t.info.Mode() && s.info.ModTime().Equal(t.info.ModTime())
}

// stamps are by path.
type stamps map[string]stamp

// again stamps the same paths as they are now.
func (s stamps) again() stamps {
	now := make(stamps, len(s))
	for path := range s {
		now[path] = stampOf(path)
	}
	return now
}

func (s stamps) equal(t stamps) bool { return maps.EqualFunc(s, t, stamp.equal) }

// within reports whether t has every one of s.
func (s stamps) within(t stamps) bool {
	for path, stamp := range s {
		if other, ok := t[path]; !ok || !stamp.equal(other) {
			return false
		}
	}
	return true
}

// beingWritten returns a file that is known to be open for writing, if there is one.
func (s stamps) beingWritten() (path string, ok bool) {
	for path, stamp := range s {
		if stamp.info != nil && hasWriter(path) {
			return path, true
		}
	}
	return "", false
}
