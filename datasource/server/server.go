// Package server answers the EC2 metadata protocol and the status routes.
package server

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path"
	"time"

	"bootseed/internal/datasource"
	"bootseed/internal/datasource/peer"
	"bootseed/internal/datasource/status"
)

const (
	readTimeout  = 5 * time.Second
	writeTimeout = 30 * time.Second
	idleTimeout  = 10 * time.Second
	// New callers wait in the backlog meanwhile, and cloud-init gives a read 5 s.
	drainTimeout = 3 * time.Second
)

// Policy says who may read the EC2 paths; peer.Policy is the real one.
type Policy interface {
	MayAdmit(peer.Socket) bool
	Admit(peer.Socket) error
}

// Options are a Server's collaborators.
type Options struct {
	// Open is the gate: see datasource.Gate.Open.
	Open    func(context.Context) (*datasource.Snapshot, error)
	Policy  Policy
	Status  func() status.Status
	Metrics http.Handler
	// Refused counts a caller that was turned away.
	Refused func(Refusal)
	Log     *slog.Logger
}

// Server is the loopback endpoint.
type Server struct {
	Options
	tokens   tokens
	refusals refusalLog
	activity activity
}

// New returns a server that has issued no tokens.
func New(options Options) *Server {
	return &Server{Options: options, tokens: tokens{process: rand.Text()}, activity: activity{started: time.Now()}}
}

// Serve answers on listener until ctx ends. It then drops held requests and
// does not refuse them: cloud-init retries the first, and gives up on the second.
// If the listener is closed instead, the requests already accepted are answered first.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:        http.HandlerFunc(s.route),
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: 8 << 10,
		ErrorLog:       slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
		// Otherwise "OPTIONS *" would be answered without our checks.
		DisableGeneralOptionsHandler: true,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	fair := newFairListener(listener, s.Policy, s.refuse)
	err := server.Serve(fair)
	if errors.Is(err, net.ErrClosed) {
		// Not Shutdown, which drops a request that has been accepted but not yet read.
		server.SetKeepAlivesEnabled(false)
		for limit := time.Now().Add(drainTimeout); fair.busy() && time.Now().Before(limit); {
			time.Sleep(5 * time.Millisecond)
		}
		_ = server.Close() // it could only say that the listener is closed
	} else if !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	route := path.Clean("/" + r.URL.Path)
	open := s.openRoute(route)
	if refusal, err := s.authorise(r, open == nil); err != nil {
		s.refuse(refusal, err)
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	defer s.activity.begin(open == nil)()
	if open == nil {
		s.serveEC2(w, r, route)
	} else if allow(w, r, http.MethodGet, http.MethodHead) {
		open(w, r)
	}
}

// openRoute returns the handler of a route that any local user may read.
func (s *Server) openRoute(route string) http.HandlerFunc {
	switch route {
	case "/status":
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			encoder := json.NewEncoder(w)
			encoder.SetIndent("", "  ")
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(s.Status()) // fails only if the caller has gone
		}
	case "/healthz":
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }
	case "/metrics":
		return s.Metrics.ServeHTTP
	}
	return nil
}

func allow(w http.ResponseWriter, r *http.Request, methods ...string) bool {
	for _, method := range methods {
		if r.Method == method {
			return true
		}
	}
	w.Header()["Allow"] = methods
	http.Error(w, "use "+methods[0]+" for this path", http.StatusMethodNotAllowed)
	return false
}
