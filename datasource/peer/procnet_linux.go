package peer

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// findInProc is slower than sock_diag, but needs no kernel module.
func findInProc(caller, server netip.AddrPort) (Socket, error) {
	// A dual-stack client's IPv4 connection is listed in tcp6, mapped.
	tables := map[string][2]string{"/proc/net/tcp6": {procAddress(caller, 16), procAddress(server, 16)}}
	if caller.Addr().Is4() {
		tables["/proc/net/tcp"] = [2]string{procAddress(caller, 4), procAddress(server, 4)}
	}
	for file, ends := range tables {
		table, _ := os.ReadFile(file) // tcp6 is absent where IPv6 is off
		for line := range strings.Lines(string(table)) {
			const local, remote, state, uidColumn, inodeColumn = 1, 2, 3, 7, 9
			row := strings.Fields(line)
			if len(row) <= inodeColumn || row[local] != ends[0] || row[remote] != ends[1] || row[state] != "01" {
				continue
			}
			uid, uidErr := strconv.ParseUint(row[uidColumn], 10, 32)
			inode, inodeErr := strconv.ParseUint(row[inodeColumn], 10, 32)
			if uidErr == nil && inodeErr == nil && inode != 0 {
				return Socket{UID: uint32(uid), Inode: uint32(inode)}, nil
			}
		}
	}
	return Socket{}, ErrNotLocal
}

// procAddress spells an address as the kernel does: 32-bit words in host order.
func procAddress(address netip.AddrPort, size int) string {
	ip := address.Addr().As16()
	var text strings.Builder
	for word := range slices.Chunk(ip[16-size:], 4) {
		fmt.Fprintf(&text, "%08X", binary.NativeEndian.Uint32(word))
	}
	return fmt.Sprintf("%s:%04X", &text, address.Port())
}
