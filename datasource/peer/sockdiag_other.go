//go:build !linux

package peer

import (
	"errors"
	"net/netip"
)

// Other systems are built for put and check only, so the server admits nobody.
func findOnLoopback(_, _ netip.AddrPort) (Socket, error) {
	return Socket{}, errors.New("bootseed can identify its callers only on Linux")
}
