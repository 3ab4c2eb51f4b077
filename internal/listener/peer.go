package listener

import (
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/fault"
)

// These are the kernel's inet_diag_sockid, inet_diag_req_v2 and inet_diag_msg: see sock_diag(7).
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      [2]uint32
	}
	diagRequest struct {
		Header                 unix.NlMsghdr
		Family, Protocol, _, _ uint8
		States                 uint32
		ID                     socketID
	}
	diagReply struct {
		Header              unix.NlMsghdr
		Family, State, _, _ uint8
		ID                  socketID
		_, _, _, UID, Inode uint32
	}
)

// peerUID returns the user who owns the other end of a connection within this machine.
//
// Once its owner has closed it, a socket shows user 0, while the requests that it sent can still be
// read. So only an established socket that is still some process's file counts.
func (c *conn) peerUID() (uint32, error) {
	peer, err := findSocket(c.remote, c.local)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return 0, errUnknownPeer(err)
	}
	// If our end was reset, the addresses may have passed to another user's connection.
	if !c.established() {
		return 0, io.EOF
	}
	// If no connection matches, the kernel gives a socket that listens on the port, so the addresses must be compared.
	if err != nil || peer.State != unix.BPF_TCP_ESTABLISHED || peer.Inode == 0 || !peer.connects(c.remote, c.local) {
		return 0, errUnknownPeer(errors.New("no process on this machine holds its socket"))
	}
	return peer.UID, nil
}

func errUnknownPeer(cause error) error {
	return fault.Denied.Errorf("the client's user cannot be found: %w", cause).
		Remedy("for clients in other containers or on other machines, use a listener with SASL, --tls-client-ca or --no-auth")
}

func (c *conn) established() (established bool) {
	_ = c.raw.Control(func(fd uintptr) { // which is not run once the socket is closed
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		established = err == nil && info.State == unix.BPF_TCP_ESTABLISHED
	})
	return established
}

// findSocket asks the kernel for one socket, where /proc/net/tcp would list them all.
func findSocket(source, destination netip.AddrPort) (reply diagReply, err error) {
	const anyCookie = ^uint32(0)
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: [2]uint32{anyCookie, anyCookie}}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if source.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.SourcePort[:], source.Port())
	binary.BigEndian.PutUint16(request.ID.DestinationPort[:], destination.Port())
	copy(request.ID.Source[:], source.Addr().AsSlice())
	copy(request.ID.Destination[:], destination.Addr().AsSlice())

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return reply, os.NewSyscallError("sock_diag", err)
	}
	netlink := os.NewFile(uintptr(fd), "sock_diag")
	defer netlink.Close()
	if err := binary.Write(netlink, binary.NativeEndian, request); err != nil {
		return reply, err
	}
	message := make([]byte, 4096)
	if _, err := netlink.Read(message); err != nil {
		return reply, err
	}
	if _, err := binary.Decode(message, binary.NativeEndian, &reply); err != nil || reply.Header.Type == unix.SOCK_DIAG_BY_FAMILY {
		return reply, err
	}
	return reply, os.NewSyscallError("sock_diag", unix.Errno(-int32(binary.NativeEndian.Uint32(message[unix.NLMSG_HDRLEN:]))))
}

func (r *diagReply) connects(source, destination netip.AddrPort) bool {
	// Java reaches an IPv4 address through an IPv6 socket.
	decode := func(address [16]byte, port [2]byte) netip.AddrPort {
		ip := netip.AddrFrom16(address).Unmap()
		if r.Family == unix.AF_INET {
			ip = netip.AddrFrom4([4]byte(address[:4]))
		}
		return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port[:]))
	}
	return decode(r.ID.Source, r.ID.SourcePort) == source && decode(r.ID.Destination, r.ID.DestinationPort) == destination
}
