package keeper

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"

	"topicfs/internal/base/savestate"

	"golang.org/x/sys/unix"
)

// A keeper runs on while its servers are replaced by newer ones, so these messages may gain
// fields, and change in no other way.
//
//	keeper: start       server: prepared
//	keeper: proceed     server: serving, then settled
//	keeper: leave       server: refused, or else ended
//	                    server: stopping, and then ended
type message struct {
	Type string
	// Files names the descriptors that come with start, prepared and serving.
	Files []string `json:",omitempty"`
	// Start comes with start, and Error with refused and ended.
	Start Start
	Error []byte `json:",omitempty"`
}

const (
	msgStart    = "start"
	msgPrepared = "prepared"
	msgProceed  = "proceed"
	msgServing  = "serving"
	msgSettled  = "settled"
	msgLeave    = "leave"
	msgRefused  = "refused"
	msgStopping = "stopping"
	msgEnded    = "ended"
)

const (
	maxMessageBytes = 64 << 10
	maxFiles        = 64
)

// Files is descriptors by name. They are bare numbers, since Go would poll an os.File of the
// device or a socket, and so wake up for each request.
type Files map[string]int

// link is one end of the socket between a keeper and a server.
type link struct{ socket *os.File }

func newLinks() (keeper, server link, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return keeper, server, os.NewSyscallError("socketpair", err)
	}
	return link{os.NewFile(uintptr(fds[0]), "link")}, link{os.NewFile(uintptr(fds[1]), "link")}, nil
}

func (l link) send(m message, files Files) error {
	var fds []int
	for name, fd := range files {
		m.Files, fds = append(m.Files, name), append(fds, fd)
	}
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	var rights []byte
	if fds != nil {
		rights = unix.UnixRights(fds...)
	}
	raw, err := l.socket.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = raw.Write(func(fd uintptr) bool {
		sendErr = unix.Sendmsg(int(fd), text, rights, nil, unix.MSG_NOSIGNAL)
		return !errors.Is(sendErr, unix.EAGAIN)
	})
	return errors.Join(err, os.NewSyscallError("sendmsg", sendErr))
}

// messageBuffers keeps the keeper small, since it makes too little other garbage for the collector to run.
var messageBuffers = sync.Pool{New: func() any { return new([maxMessageBytes]byte) }}

func (l link) receive() (m message, files Files, err error) {
	raw, err := l.socket.SyscallConn()
	if err != nil {
		return m, nil, err
	}
	text := messageBuffers.Get().(*[maxMessageBytes]byte)
	defer messageBuffers.Put(text)
	control := make([]byte, unix.CmsgSpace(4*maxFiles))
	var n, controlBytes int
	var receiveErr error
	err = raw.Read(func(fd uintptr) bool {
		n, controlBytes, _, _, receiveErr = unix.Recvmsg(int(fd), text[:], control, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(receiveErr, unix.EAGAIN)
	})
	if err := errors.Join(err, receiveErr); err != nil {
		return m, nil, err
	}
	if n == 0 {
		return m, nil, io.EOF
	}
	if err := json.Unmarshal(text[:n], &m); err != nil || len(m.Files) == 0 {
		return m, nil, err
	}
	parts, err := unix.ParseSocketControlMessage(control[:controlBytes])
	if err != nil || len(parts) != 1 {
		return m, nil, errors.Join(err, unix.EBADMSG)
	}
	fds, err := unix.ParseUnixRights(&parts[0])
	if err != nil || len(fds) != len(m.Files) {
		return m, nil, errors.Join(err, unix.EBADMSG)
	}
	files = Files{}
	for i, name := range m.Files {
		files[name] = fds[i]
	}
	return m, files, nil
}

func encodeError(err error) []byte {
	var e savestate.Encoder
	e.Error(err)
	return e
}

func decodeError(encoded []byte) error { return new(savestate.Decoder(encoded)).Error() }

func (f Files) close() {
	for _, fd := range f {
		_ = unix.Close(fd) // they were only held
	}
}
