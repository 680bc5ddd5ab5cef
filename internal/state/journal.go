package state

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
)

// A journal is a file of lines, each of which is on the disk once it has been appended.
type journal struct {
	dir  *Dir
	name string
	size int64 // of its whole lines; whatever follows was never confirmed
}

// read returns the whole lines. One that a crash cut short is left out.
func (j *journal) read() ([]byte, error) {
	data, err := readBounded(j.dir.File(j.name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	data = data[:bytes.LastIndexByte(data, '\n')+1]
	j.size = int64(len(data))
	return data, nil
}

// append adds a line, which has no newline, or else none of it.
func (j *journal) append(line []byte) error {
	file, err := os.OpenFile(j.dir.File(j.name), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close() // Sync has reported what could go wrong
	end := j.size + int64(len(line)) + 1
	_, err = file.WriteAt(append(line, '\n'), j.size)
	if err == nil {
		err = errors.Join(file.Truncate(end), file.Sync())
	}
	if err == nil && j.size == 0 {
		err = j.dir.sync()
	}
	if err != nil {
		return errors.Join(err, file.Truncate(j.size))
	}
	j.size = end
	return nil
}

func (j *journal) remove() error {
	if err := j.dir.remove(j.name); err != nil {
		return err
	}
	j.size = 0
	return nil
}
