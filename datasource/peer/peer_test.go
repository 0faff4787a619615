package peer

import (
	"net"
	"net/netip"
	"os"
	"testing"
)

func TestOnlyAnOpenSocketHasAnOwner(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			listener, err := net.Listen("tcp", address)
			if err != nil {
				t.Skipf("no such loopback here: %v", err)
			}
			defer listener.Close()
			conn, err := net.Dial("tcp", listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			caller, server := conn.LocalAddr().(*net.TCPAddr).AddrPort(), listener.Addr().(*net.TCPAddr).AddrPort()

			socket, err := Find(caller, server)
			if err != nil || int(socket.UID) != os.Geteuid() || NewPolicy().Admit(socket) != nil {
				t.Errorf("our own socket: %+v, %v", socket, err)
			}
			if listed, err := findInProc(caller, server); err != nil || listed.UID != socket.UID || listed.Inode != socket.Inode {
				t.Errorf("/proc says %+v, %v; sock_diag says %+v", listed, err, socket)
			}
			conn.Close()
			for _, find := range []func(caller, server netip.AddrPort) (Socket, error){Find, findInProc} {
				// The kernel gives a closed socket UID 0.
				if socket, err := find(caller, server); err != ErrNotLocal {
					t.Errorf("a closed socket: %+v, %v", socket, err)
				}
				if socket, err := find(server, netip.AddrPortFrom(server.Addr(), 1)); err != ErrNotLocal {
					t.Errorf("a listener: %+v, %v", socket, err)
				}
			}
		})
	}
}

func TestPolicyByUser(t *testing.T) {
	const nobodysInode = 1
	for _, c := range []struct {
		daemon, caller uint32
		want           error
	}{{0, 1000, ErrOtherUser}, {1000, 1001, ErrOtherUser}, {1000, 1000, nil}, {1000, 0, nil}, {0, 0, ErrContainer}} {
		if got := (&Policy{uid: c.daemon}).Admit(Socket{UID: c.caller, Inode: nobodysInode}); got != c.want {
			t.Errorf("daemon %d, caller %d: got %v, want %v", c.daemon, c.caller, got, c.want)
		}
	}
}
