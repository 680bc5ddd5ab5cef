package policyfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/zeebo/xxh3"

	"github.com/weir/weir/internal/filewatch"
)

// parts are the pieces of a policy that are slow to build or hold a cache, such as a clients table.
// Each is stored under the settings that it was built from.
type parts map[any]any

// reuse returns the part that was last built from settings, or else builds it. A failure is reported at v.
func reuse[Settings comparable, Part any](d *decoder, v value, settings Settings, build func() (Part, error)) Part {
	part, ok := d.old[settings].(Part)
	if !ok && d.Err == nil {
		var err error
		part, err = build()
		d.Check(v, err)
	}
	d.parts[settings] = part
	return part
}

// fileSettings is the key in [parts] of something built from a file's content.
type fileSettings struct {
	field string
	sum   xxh3.Uint128
}

func (d *decoder) read(path string, limit int64) ([]byte, error) {
	d.files[path] = filewatch.StampOf(path)
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if size := d.files[path].Size(); size <= limit {
		data := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
		if n, err := data.ReadFrom(io.LimitReader(f, limit+1)); n <= limit {
			return data.Bytes(), err
		}
	}
	return nil, &Error{File: path, Err: fmt.Errorf("the file is over %d MiB, the most for its kind", limit>>20)}
}

// file reads the file that v names.
func (d *decoder) file(v value, limit int64) (path string, data []byte) {
	path = d.Text(v)
	if d.Err != nil {
		return path, nil
	}
	if !filepath.IsAbs(path) {
		// Not Join, which would undo a .. after a symlink in the wrong place.
		dir, _ := filepath.Split(d.Path)
		path = dir + path
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		d.files[path] = filewatch.Stamp{}
		d.Failf(v, "%s is not a regular file", path)
		return path, nil
	}
	data, err := d.read(path, limit)
	d.Check(v, err)
	return path, data
}
