// Package peer finds out who is at the other end of a loopback connection.
package peer

import (
	"errors"
	"net/netip"
)

// Socket is a caller's end of a connection.
type Socket struct {
	UID    uint32
	Inode  uint32
	Cgroup uint64 // 0 before Linux 5.8
}

// ErrNotLocal means that no process on this machine holds the other end open.
var ErrNotLocal = errors.New("the caller is not a process on this machine")

// Find returns the established socket that connects caller to server.
func Find(caller, server netip.AddrPort) (Socket, error) {
	caller = netip.AddrPortFrom(caller.Addr().Unmap(), caller.Port())
	server = netip.AddrPortFrom(server.Addr().Unmap(), server.Port())
	// With route_localnet, which kube-proxy sets, neighbours can reach 127.0.0.1.
	if !caller.Addr().IsLoopback() {
		return Socket{}, ErrNotLocal
	}
	return findOnLoopback(caller, server)
}
