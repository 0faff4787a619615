package server

import (
	"errors"
	"fmt"
	"net"
	"sync"
)

// Connections are rationed by owner as they are accepted. Those that could be
// cloud-init's never share a limit with another user's, nor, where the kernel
// names the cgroup, with a root container's.
const (
	perTrustedCgroup = 256
	perOtherUser     = 32
	allOtherUsers    = 256
)

// account is a set of connections that share a limit.
type account struct {
	owner string
	limit int
}

type fairListener struct {
	net.Listener
	policy Policy
	refuse func(Refusal, error)

	mu   sync.Mutex
	open map[account]int
}

func newFairListener(listener net.Listener, policy Policy, refuse func(Refusal, error)) *fairListener {
	return &fairListener{Listener: listener, policy: policy, refuse: refuse, open: map[account]int{}}
}

// Accept closes what is over its limit at once. Making it wait would fill the
// backlog, in which cloud-init's connection waits too.
func (l *fairListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		accounts := l.accountsOf(conn)
		if l.charge(accounts) {
			return &chargedConn{conn, sync.OnceFunc(func() { l.refund(accounts) })}, nil
		}
		conn.Close()
		l.refuse(RefusedOverload, errors.New("too many connections from "+accounts[0].owner))
	}
}

func (l *fairListener) accountsOf(conn net.Conn) []account {
	socket, err := findPeer(conn.RemoteAddr().String(), conn.LocalAddr())
	if err == nil && l.policy.MayAdmit(socket) {
		return []account{{fmt.Sprintf("uid %d in cgroup %d", socket.UID, socket.Cgroup), perTrustedCgroup}}
	}
	owner := "callers that are not local"
	if err == nil {
		owner = fmt.Sprintf("uid %d", socket.UID)
	}
	return []account{{owner, perOtherUser}, {"all but root", allOtherUsers}}
}

func (l *fairListener) charge(accounts []account) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range accounts {
		if l.open[a] >= a.limit {
			return false
		}
	}
	for _, a := range accounts {
		l.open[a]++
	}
	return true
}

func (l *fairListener) busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.open) > 0
}

func (l *fairListener) refund(accounts []account) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range accounts {
		if l.open[a]--; l.open[a] == 0 {
			delete(l.open, a)
		}
	}
}

type chargedConn struct {
	net.Conn
	refund func()
}

func (c *chargedConn) Close() error {
	c.refund()
	return c.Conn.Close()
}
