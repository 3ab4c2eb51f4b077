package supervisor

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// request is a message from the worker. One that sets nothing only carries locks for the next run.
type request struct {
	// Start carries the job's standard input, and its standard output if it has one.
	Start   bool
	Env     []string
	Timeout time.Duration
	// Terminate asks for SIGTERM to the command.
	Terminate bool
}

// report answers a Start.
type report struct {
	Outcome
	StartError string
	// Leftovers says that descendants still run, for whom the locks stay held.
	Leftovers bool
}

type message interface{ isMessage() }

func (request) isMessage() {}
func (report) isMessage()  {}

const (
	// maxFiles is the kernel's SCM_MAX_FD.
	maxFiles = 253
	// maxMessageBytes has room for the longest TOPICFS_OFFSETS.
	maxMessageBytes = 128 << 10
)

// link is one end of the socket between a worker and its supervisor. One goroutine may receive at a time.
type link struct {
	*net.UnixConn
	data, rights []byte
}

func newLink() (ours link, theirs *os.File, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return link{}, nil, err
	}
	theirs = os.NewFile(uintptr(ends[1]), "supervisor")
	if ours, err = openLink(os.NewFile(uintptr(ends[0]), "worker")); err != nil {
		return link{}, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// openLink takes over a socket.
func openLink(socket *os.File) (link, error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return link{}, err
	}
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return link{}, errors.Join(unix.EAFNOSUPPORT, conn.Close())
	}
	return link{local, make([]byte, maxMessageBytes), make([]byte, unix.CmsgSpace(4*maxFiles))}, nil
}

func (l link) sendJob(job Job) error {
	for locks := range slices.Chunk(job.Locks, maxFiles) {
		if err := l.send(request{}, locks...); err != nil {
			return err
		}
	}
	files := []*os.File{job.Stdin}
	if job.Stdout != nil {
		files = append(files, job.Stdout)
	}
	return l.send(request{Start: true, Env: job.Env, Timeout: job.Timeout}, files...)
}

func (l link) send(m message, files ...*os.File) error {
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	var rights []byte
	if len(files) > 0 {
		descriptors := make([]int, len(files))
		for i, file := range files {
			descriptors[i] = int(file.Fd())
		}
		rights = unix.UnixRights(descriptors...)
	}
	_, _, err = l.WriteMsgUnix(data, rights, nil)
	return err
}

func (l link) receive(into message) (files []*os.File, err error) {
	size, rightsSize, flags, _, err := l.ReadMsgUnix(l.data, l.rights)
	if err != nil {
		return nil, err
	}
	if flags&unix.MSG_CTRUNC != 0 {
		return nil, unix.EMFILE
	}
	controls, err := unix.ParseSocketControlMessage(l.rights[:rightsSize])
	if err != nil {
		return nil, err
	}
	for _, control := range controls {
		descriptors, err := unix.ParseUnixRights(&control)
		if err != nil {
			return nil, err
		}
		for _, descriptor := range descriptors {
			files = append(files, os.NewFile(uintptr(descriptor), "passed"))
		}
	}
	return files, json.Unmarshal(l.data[:size], into)
}
