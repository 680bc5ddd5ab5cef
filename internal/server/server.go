// Package server runs Weir's HTTP listeners: it binds them, bounds what
// clients can hold, and drains them at shutdown. The handlers are in its
// subpackages.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// maxHeaderBytes bounds a request's line and headers; more gets 431.
	maxHeaderBytes = 64 << 10
	// headerTimeout bounds the TLS handshake and a request's headers.
	headerTimeout = 10 * time.Second
	// idleTimeout outlasts that of common load balancers, so that they close a
	// kept-alive connection first and never send on one we are closing.
	idleTimeout = 11 * time.Minute
	// cutOffGrace is how long requests cut off at shutdown get to settle.
	cutOffGrace = time.Second
)

// An Endpoint is a handler and where to serve it, over HTTP/1.1 and HTTP/2.
type Endpoint struct {
	Name    string // for logs and errors
	Address string // host:port; port 0 picks a free one
	Handler http.Handler
	TLS     *tls.Config // nil for cleartext

	// ClientTimeout bounds the reading of a whole request and the writing of
	// a whole response, unless Streams is set. It must be positive.
	ClientTimeout time.Duration
	// MaxConnections bounds its open connections, and its open requests. 0 is [SideConnections].
	MaxConnections int
	// Streams says that Handler guards its own reads and writes, because its
	// exchanges may last for ever.
	Streams bool
	// Last keeps the endpoint open until the others have drained, so that it can report on them.
	Last bool
}

// A Server is a set of endpoints that start and stop together.
type Server struct {
	log       *slog.Logger
	listeners []listener
	// upgraded counts WebSockets, which http.Server.Shutdown does not wait for.
	upgraded sync.WaitGroup
}

type listener struct {
	Endpoint
	socket net.Listener
}

// Listen binds every endpoint or none. Clients can connect once it returns,
// and are answered once Serve is called.
func Listen(ctx context.Context, log *slog.Logger, endpoints ...Endpoint) (*Server, error) {
	s := &Server{log: log}
	for _, e := range endpoints {
		socket, err := new(net.ListenConfig).Listen(ctx, "tcp", e.Address)
		if err != nil {
			for _, l := range s.listeners {
				_ = l.socket.Close()
			}
			return nil, fmt.Errorf("starting the %s listener: %w", e.Name, err)
		}
		e.MaxConnections = cmp.Or(e.MaxConnections, SideConnections())
		s.listeners = append(s.listeners, listener{e, LimitConnections(socket, e.MaxConnections, log.With("listener", e.Name))})
	}
	return s, nil
}

// URL returns the base URL of the named endpoint, or "" if there is none.
func (s *Server) URL(name string) string {
	for _, l := range s.listeners {
		if l.Name != name {
			continue
		}
		if l.TLS != nil {
			return "https://" + l.socket.Addr().String()
		}
		return "http://" + l.socket.Addr().String()
	}
	return ""
}

// Serve answers requests until ctx ends or a listener fails. It then refuses
// new connections, gives open requests drainTimeout to finish, and cuts off
// the rest.
func (s *Server) Serve(ctx context.Context, drainTimeout time.Duration) error {
	requests, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()

	group, running := errgroup.WithContext(ctx)
	servers := make([]*http.Server, len(s.listeners))
	for i, l := range s.listeners {
		servers[i] = s.httpServer(requests, l.Endpoint)
		s.log.Info("listening", "listener", l.Name, "url", s.URL(l.Name))
		group.Go(func() error { return l.serve(servers[i]) })
	}
	s.log.Info("ready")
	<-running.Done()

	s.log.Info("draining", "timeout", drainTimeout.String())
	drained := s.drain(requests, servers)
	select {
	case <-drained:
	case <-time.After(drainTimeout):
		s.log.Warn("cutting off the requests that are still open")
		cutOff()
		for _, srv := range servers {
			_ = srv.Close()
		}
		time.Sleep(cutOffGrace)
	}
	return group.Wait()
}

// drain shuts the servers down, and closes the channel once no request is left.
func (s *Server) drain(ctx context.Context, servers []*http.Server) <-chan struct{} {
	drained := make(chan struct{})
	go func() {
		var closing sync.WaitGroup
		var last []*http.Server
		for i, srv := range servers {
			if s.listeners[i].Last {
				last = append(last, srv)
			} else {
				closing.Go(func() { _ = srv.Shutdown(ctx) })
			}
		}
		if closing.Wait(); ctx.Err() != nil {
			return
		}
		s.upgraded.Wait()
		grace, cancel := context.WithTimeout(ctx, cutOffGrace)
		defer cancel()
		for _, srv := range last {
			_ = srv.Shutdown(grace)
			_ = srv.Close()
		}
		close(drained)
	}()
	return drained
}

func (s *Server) httpServer(requests context.Context, e Endpoint) *http.Server {
	log := Throttled(s.log).With("listener", e.Name)
	srv := &http.Server{
		Handler:           limitRequests(e.MaxConnections, log, e.Handler),
		ConnState:         noteIdleness,
		TLSConfig:         e.TLS.Clone(),
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: min(headerTimeout, e.ClientTimeout),
		IdleTimeout:       idleTimeout,
		HTTP2:             &http.HTTP2Config{WriteByteTimeout: e.ClientTimeout},
		Protocols:         new(http.Protocols),
	}
	srv.Protocols.SetHTTP1(true)
	srv.Protocols.SetHTTP2(true)
	srv.Protocols.SetUnencryptedHTTP2(true)
	if e.Streams {
		srv.Handler = s.countUpgrades(srv.Handler)
	} else {
		// The write deadline also runs from the request's start, and must
		// leave time to report a read that timed out.
		srv.ReadTimeout, srv.WriteTimeout = e.ClientTimeout, 2*e.ClientTimeout
	}
	return srv
}

func (s *Server) countUpgrades(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header["Upgrade"] != nil {
			s.upgraded.Add(1)
			defer s.upgraded.Done()
		}
		next.ServeHTTP(w, r)
	})
}

func (l listener) serve(srv *http.Server) error {
	var err error
	if l.TLS != nil {
		err = srv.ServeTLS(l.socket, "", "")
	} else {
		err = srv.Serve(l.socket)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return fmt.Errorf("the %s listener failed: %w", l.Name, err)
}
