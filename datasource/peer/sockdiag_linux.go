package peer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"
)

// hasSockDiag is false on a kernel built or booted without the tcp_diag module.
var hasSockDiag = sync.OnceValue(func() bool {
	_, err := query(unix.NLM_F_DUMP, diagRequest{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP})
	return err == nil
})

func findOnLoopback(caller, server netip.AddrPort) (Socket, error) {
	if !hasSockDiag() {
		return findInProc(caller, server)
	}
	return findWithSockDiag(caller, server)
}

// These mirror linux/inet_diag.h.
type (
	diagSocketID struct {
		SourcePort, DestinationPort [2]byte // big-endian
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      [2]uint32
	}
	diagRequest struct {
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              diagSocketID
	}
	diagAnswer struct {
		Family, State, Timer, Retransmits uint8
		ID                                diagSocketID
		Expires, ReadQueue, WriteQueue    uint32
		UID, Inode                        uint32
	}
)

const (
	tcpEstablished   = 1
	inetDiagCgroupID = 21
	inetDiagNoCookie = ^uint32(0)
)

func findWithSockDiag(caller, server netip.AddrPort) (Socket, error) {
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: 1 << tcpEstablished}
	if caller.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	id := &request.ID
	binary.BigEndian.PutUint16(id.SourcePort[:], caller.Port())
	binary.BigEndian.PutUint16(id.DestinationPort[:], server.Port())
	copy(id.Source[:], caller.Addr().AsSlice())
	copy(id.Destination[:], server.Addr().AsSlice())
	id.Cookie = [2]uint32{inetDiagNoCookie, inetDiagNoCookie}

	message, err := query(0, request)
	if errors.Is(err, unix.ENOENT) {
		return Socket{}, ErrNotLocal
	} else if err != nil {
		return Socket{}, fmt.Errorf("sock_diag failed: %w", err)
	}
	// The kernel falls back on a listener with that port, and reports UID 0 for
	// a socket that has been closed, so both must be ruled out.
	var answer diagAnswer
	size, err := binary.Decode(message, binary.NativeEndian, &answer)
	if err != nil || answer.State != tcpEstablished || answer.Inode == 0 || answer.ID.DestinationPort != id.DestinationPort {
		return Socket{}, ErrNotLocal
	}
	return Socket{UID: answer.UID, Inode: answer.Inode, Cgroup: cgroupAttribute(message[size:])}, nil
}

// query sends one sock_diag request and returns the first answer's body.
func query(flags uint16, request diagRequest) ([]byte, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	header := unix.NlMsghdr{
		Len: uint32(unix.SizeofNlMsghdr + binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | flags,
	}
	packet, _ := binary.Append(nil, binary.NativeEndian, header) // fixed-size structs always encode
	packet, _ = binary.Append(packet, binary.NativeEndian, request)
	if err := unix.Sendto(fd, packet, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, err
	}
	// The kernel answers within the send, so this never has to wait.
	reply := make([]byte, 4096)
	n, _, err := unix.Recvfrom(fd, reply, unix.MSG_DONTWAIT)
	if err != nil {
		return nil, err
	} else if n < unix.SizeofNlMsghdr+4 {
		return nil, unix.EBADMSG
	}
	body := reply[unix.SizeofNlMsghdr:n]
	if kind := binary.NativeEndian.Uint16(reply[4:]); kind == unix.NLMSG_ERROR || kind == unix.NLMSG_DONE {
		if code := int32(binary.NativeEndian.Uint32(body)); code < 0 {
			return nil, unix.Errno(-code)
		}
	}
	return body, nil
}

func cgroupAttribute(attributes []byte) uint64 {
	for len(attributes) >= unix.SizeofRtAttr {
		length := int(binary.NativeEndian.Uint16(attributes))
		if length < unix.SizeofRtAttr || length > len(attributes) {
			break
		}
		if binary.NativeEndian.Uint16(attributes[2:]) == inetDiagCgroupID && length == unix.SizeofRtAttr+8 {
			return binary.NativeEndian.Uint64(attributes[unix.SizeofRtAttr:])
		}
		attributes = attributes[min((length+3)&^3, len(attributes)):]
	}
	return 0
}
