package server

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"bootseed/internal/datasource/peer"
)

// Refusal is why a caller was turned away, as the metrics spell it.
type Refusal string

// The refusals.
const (
	RefusedRemote    Refusal = "remote"
	RefusedForwarded Refusal = "forwarded"
	RefusedHost      Refusal = "host"
	RefusedUser      Refusal = "user"
	RefusedContainer Refusal = "container"
	RefusedOverload  Refusal = "overload"
)

// Refusals lists every refusal.
func Refusals() []Refusal {
	return []Refusal{RefusedRemote, RefusedForwarded, RefusedHost, RefusedUser, RefusedContainer, RefusedOverload}
}

// authorise runs for each request and not once for a connection, so that a
// request whose sender has already given up is never taken as delivered.
func (s *Server) authorise(r *http.Request, restricted bool) (Refusal, error) {
	// A root-run proxy would lend its identity to whoever can reach it.
	for _, header := range []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Real-Ip", "Forwarded", "Via"} {
		if _, present := r.Header[header]; present {
			return RefusedForwarded, errors.New("forwarded requests are refused; this one has " + header)
		}
	}
	if !isLoopbackHost(r.Host) {
		return RefusedHost, errors.New("the Host header must be localhost or a loopback address")
	}
	socket, err := findPeer(r.RemoteAddr, r.Context().Value(http.LocalAddrContextKey).(net.Addr))
	if err != nil {
		return RefusedRemote, err
	} else if !restricted {
		return "", nil
	}
	if err := s.Policy.Admit(socket); errors.Is(err, peer.ErrOtherUser) {
		return RefusedUser, fmt.Errorf("uid %d: %w", socket.UID, err)
	} else if err != nil {
		return RefusedContainer, err
	}
	return "", nil
}

func findPeer(remote string, local net.Addr) (peer.Socket, error) {
	caller, err := netip.ParseAddrPort(remote)
	server, isTCP := local.(*net.TCPAddr)
	if err != nil || !isTCP {
		return peer.Socket{}, peer.ErrNotLocal
	}
	return peer.Find(caller, server.AddrPort())
}

// isLoopbackHost stops DNS rebinding, where a foreign name leads to 127.0.0.1.
func isLoopbackHost(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	ip, err := netip.ParseAddr(name)
	return host == "" || strings.EqualFold(name, "localhost") || err == nil && ip.IsLoopback()
}

// refusalLog stops a local user from flooding the journal.
type refusalLog struct {
	mu   sync.Mutex
	last map[Refusal]time.Time
}

func (s *Server) refuse(refusal Refusal, why error) {
	s.Refused(refusal)
	s.refusals.mu.Lock()
	due := time.Since(s.refusals.last[refusal]) > time.Minute
	if due {
		if s.refusals.last == nil {
			s.refusals.last = map[Refusal]time.Time{}
		}
		s.refusals.last[refusal] = time.Now()
	}
	s.refusals.mu.Unlock()
	if due {
		s.Log.Warn("refused a caller: " + why.Error() + " (logged once a minute at most)")
	}
}
