package proxy

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
)

// A pool keeps the idle connections to one host.
type pool struct {
	address     string
	idleTimeout time.Duration

	mu       sync.Mutex
	idle     []*conn // the longest idle first
	sweeping bool    // a sweep is due
}

func newPool(host string) *pool {
	u := url.URL{Host: host}
	address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80"))
	if ascii, err := httpguts.PunycodeHostPort(address); err == nil {
		address = ascii
	}
	return &pool{address: address, idleTimeout: idleTimeout}
}

func (p *pool) dial(ctx context.Context) (*conn, error) {
	socket, err := dialer.DialContext(ctx, "tcp", p.address)
	if err != nil {
		return nil, err
	}
	return newConn(socket.(*net.TCPConn)), nil
}

// take returns the connection that was used last, or nil.
func (p *pool) take() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.idle) - 1
	if last < 0 {
		return nil
	}
	c := p.idle[last]
	p.idle = slices.Delete(p.idle, last, last+1)
	return c
}

func (p *pool) put(c *conn) {
	c.idleSince = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == maxIdleConns {
		c.close()
		return
	}
	p.idle = append(p.idle, c)
	if !p.sweeping {
		p.sweeping = true
		time.AfterFunc(p.idleTimeout, p.sweep)
	}
}

// sweep closes the connections that have been idle too long.
func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	expired := 0
	for ; expired < len(p.idle) && time.Since(p.idle[expired].idleSince) >= p.idleTimeout; expired++ {
		p.idle[expired].close()
	}
	p.idle = slices.Delete(p.idle, 0, expired)
	if p.sweeping = len(p.idle) > 0; p.sweeping {
		time.AfterFunc(p.idleTimeout-time.Since(p.idle[0].idleSince), p.sweep)
	}
}
