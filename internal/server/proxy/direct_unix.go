//go:build unix

package proxy

import (
	"cmp"
	"errors"
	"net/http"
	"syscall"
)

// canProbe says that a connection can be checked for input without waiting.
const canProbe = true

// sendIfIdle sends r and waits for input. Nobody reads a connection while it is idle, so this
// first makes sure that nothing has arrived: it would be taken for the answer to r. The
// probe costs nothing, as it stands in for the read that would have found no answer yet.
func (c *conn) sendIfIdle(r *http.Request) error {
	raw, err := c.socket.SyscallConn()
	if err != nil {
		return err
	}
	var state struct {
		sent  bool
		err   error
		probe [1]byte
	}
	err = raw.Read(func(fd uintptr) (done bool) {
		if state.sent {
			return true
		}
		if _, err := syscall.Read(int(fd), state.probe[:]); !errors.Is(err, syscall.EAGAIN) {
			state.err = errNotIdle
			return true
		}
		state.sent, state.err = true, c.send(r)
		return state.err != nil
	})
	return cmp.Or(state.err, err)
}
