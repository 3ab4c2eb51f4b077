package ipc

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// MaxDescriptors is how many one message can carry: the kernel's SCM_MAX_FD.
const MaxDescriptors = 253

// Link is one end of a socket pair that carries whole messages, and descriptors with them.
type Link struct{ conn *net.UnixConn }

// NewLink returns both ends. The caller hands theirs to a child, and then closes it.
func NewLink() (ours Link, theirs *os.File, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Link{}, nil, os.NewSyscallError("socketpair", err)
	}
	theirs = os.NewFile(uintptr(ends[1]), "link")
	if ours, err = OpenLink(os.NewFile(uintptr(ends[0]), "link")); err != nil {
		return Link{}, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// OpenLink takes over the end that a child was given, and closes the file.
func OpenLink(socket *os.File) (Link, error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return Link{}, err
	}
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return Link{}, errors.Join(unix.EAFNOSUPPORT, conn.Close())
	}
	return Link{local}, nil
}

// Send gives the other end a message, which must not be empty, and copies of some descriptors.
func (l Link) Send(message []byte, descriptors ...int) error {
	var rights []byte
	if len(descriptors) > 0 {
		rights = unix.UnixRights(descriptors...)
	}
	_, _, err := l.conn.WriteMsgUnix(message, rights, nil)
	return err
}

// Receive reads a message into a buffer, and fails once the other end is closed. The descriptors are close-on-exec.
func (l Link) Receive(buffer []byte) (message []byte, descriptors []int, err error) {
	rights := make([]byte, unix.CmsgSpace(4*MaxDescriptors))
	size, rightsSize, flags, _, err := l.conn.ReadMsgUnix(buffer, rights)
	if err != nil {
		return nil, nil, err
	}
	if flags&unix.MSG_CTRUNC != 0 { // the kernel could not give this process all the descriptors
		return nil, nil, unix.EMFILE
	}
	controls, err := unix.ParseSocketControlMessage(rights[:rightsSize])
	if len(controls) > 0 {
		descriptors, err = unix.ParseUnixRights(&controls[0])
	}
	return buffer[:size], descriptors, err
}

// Close also ends a Receive that waits.
func (l Link) Close() error { return l.conn.Close() }
