// Package decisionlog writes decisions to a file, as lines of JSON. No request ever waits for the file.
package decisionlog

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/policy"
)

const (
	maxBuffered = 8 << 20 // bytes that may wait for the file
	flushEvery  = 50 * time.Millisecond
	warnEvery   = 5 * time.Second
	lastFlush   = 2 * time.Second // the longest that a stop waits for the file
)

// Config says what to write, and where.
type Config struct {
	Open    func() (io.WriteCloser, error)
	Reopen  <-chan os.Signal // each signal has Open called again
	All     bool             // admitted requests too
	Dropped prometheus.Counter
	Log     *slog.Logger
}

// A Log is an open decision log.
type Log struct {
	Config
	file io.WriteCloser
	torn bool // the file ends within a line

	mu      sync.Mutex
	waiting []byte

	unwritten  atomic.Int64 // lines that are waiting or being written
	unreported atomic.Int64 // lines dropped since the last warning
	failure    atomic.Pointer[error]
}

// Open opens the file.
func Open(c Config) (*Log, error) {
	file, err := c.Open()
	if err != nil {
		return nil, err
	}
	return &Log{Config: c, file: file}, nil
}

var lines = sync.Pool{New: func() any { return new([]byte) }}

// Observer returns what logs a policy's decisions.
func (l *Log) Observer() policy.Observer {
	return policy.Observer{DecidedOn: func(r policy.RequestView, v *policy.Verdict, err error, _ time.Duration) {
		outcome, standing := server.OutcomeOf(v, err)
		if !l.All && (outcome == server.Admitted || outcome == server.Degraded) {
			return
		}
		line := lines.Get().(*[]byte)
		*line = appendLine((*line)[:0], r, v, outcome, standing)
		l.add(*line)
		lines.Put(line)
	}}
}

func (l *Log) add(line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting)+len(line) > maxBuffered {
		l.drop(1)
		return
	}
	l.waiting = append(l.waiting, line...)
	l.unwritten.Add(1)
}

func (l *Log) drop(lines int64) {
	l.Dropped.Add(float64(lines))
	l.unreported.Add(lines)
}

// Start begins to write. stop writes what is left, and closes the file.
func (l *Log) Start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	closed := make(chan struct{})
	go func() {
		l.keepWriting(ctx)
		close(closed)
	}()
	go l.keepWarning(ctx) // apart, since a write may never return
	return func() {
		cancel()
		select {
		case <-closed:
		case <-time.After(lastFlush):
			l.drop(l.unwritten.Load())
		}
		l.warn()
	}
}

func (l *Log) keepWriting(ctx context.Context) {
	var batch []byte
	for ticks, last := time.Tick(flushEvery), false; !last; {
		select {
		case <-ticks:
		case <-l.Reopen:
			l.reopen()
		case <-ctx.Done():
			last = true
		}
		l.mu.Lock()
		batch, l.waiting = l.waiting, batch[:0]
		l.mu.Unlock()
		if len(batch) > 0 {
			l.write(batch)
		}
	}
	l.closeFile()
}

func (l *Log) write(batch []byte) {
	var (
		written int
		err     error
	)
	if l.torn {
		_, err = l.file.Write(newline)
	}
	if err == nil {
		written, err = l.file.Write(batch)
		l.torn = written > 0 && batch[written-1] != '\n'
	}
	if err != nil {
		l.failure.Store(&err)
		l.drop(int64(bytes.Count(batch[written:], newline)))
	}
	l.unwritten.Add(-int64(bytes.Count(batch, newline)))
}

var newline = []byte("\n")

func (l *Log) reopen() {
	file, err := l.Open()
	if err != nil {
		l.Log.Error("the decision log could not be reopened, and stays in the old file", "error", err)
		return
	}
	l.closeFile()
	l.file = file
	l.Log.Info("reopened the decision log")
}

func (l *Log) closeFile() {
	if err := l.file.Close(); err != nil {
		l.Log.Error("the decision log could not be closed, and may lack its last lines", "error", err)
	}
}

func (l *Log) keepWarning(ctx context.Context) {
	for ticks := time.Tick(warnEvery); ; {
		select {
		case <-ticks:
			l.warn()
		case <-ctx.Done():
			return
		}
	}
}

func (l *Log) warn() {
	dropped := l.unreported.Swap(0)
	if dropped == 0 {
		return
	}
	cause := "the file is too slow"
	if err := l.failure.Swap(nil); err != nil {
		cause = (*err).Error()
	}
	l.Log.Warn("the decision log dropped lines", "lines", dropped, "error", cause)
}
