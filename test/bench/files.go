package main

import (
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A fileTopic is a topic that is used through files, with the shell's own tools.
type fileTopic struct {
	lab                       *lab
	copier                    []string // copies standard input to standard output
	appendTo, readFrom, await string
	onDisk                    string
	synced                    bool
	openFlags                 int // of a writer
}

// A plain file gets dd, since cat would move 128 KiB at a time there, or have the kernel copy.
func (l *lab) plainSystem() system {
	return system{plainFile, func(need spec) (topic, error) {
		path := l.newPath("plain")
		return &fileTopic{
			lab: l, copier: []string{"dd", "bs=1M", "status=none"}, synced: need.synced,
			appendTo: path, readFrom: path, onDisk: path,
		}, os.WriteFile(path, nil, 0o644)
	}}
}

func (l *lab) fifoSystem() system {
	return system{fifo, func(spec) (topic, error) {
		path := l.newPath("fifo")
		return fifoTopic{&fileTopic{lab: l, appendTo: path, await: path}}, unix.Mkfifo(path, 0o644)
	}}
}

// A fifoTopic's follower opens both ways, or it would wait for the writer to open.
type fifoTopic struct{ *fileTopic }

func (t fifoTopic) follower() (follower, error) {
	return openRaw(t.await, unix.O_RDWR)
}

func (t *fileTopic) load(in *dataset) (time.Duration, error) {
	return timed(func() error { return t.appendFile(in.path) })
}

func (t *fileTopic) appendFile(path string) error {
	return t.shell(`in=$1 out=$2; shift 2; exec "$@" <"$in" >>"$out"`, path, t.appendTo)
}

func (t *fileTopic) drain(*dataset) (time.Duration, error) {
	return timed(func() error { return t.shell(`in=$1; shift; exec "$@" <"$in"`, t.readFrom) })
}

func (t *fileTopic) check(_ *dataset, v verifier) error {
	return verify(v, func(out io.Writer) error { return readFile(t.readFrom, out) })
}

// shell runs a script whose arguments are the paths and then the copier.
func (t *fileTopic) shell(script string, paths ...string) error {
	return t.lab.command(nil, "sh", slices.Concat([]string{"-c", script, t.copier[0]}, paths, t.copier)...)
}

func (t *fileTopic) writer() (io.WriteCloser, error) {
	file, err := openRaw(t.appendTo, unix.O_WRONLY|unix.O_APPEND|t.openFlags)
	if err != nil {
		return nil, err
	}
	file.syncEach = t.synced
	return file, nil
}

func (t *fileTopic) follower() (follower, error) {
	return openRaw(t.await, unix.O_RDONLY)
}

func (t *fileTopic) files() string { return t.onDisk }

func (t *fileTopic) remove() error { return os.Remove(t.appendTo) }

// A rawFile makes one system call for each operation, as a C program would. An os.File would put a
// FIFO through Go's poller, and so flatter all that is compared with one.
type rawFile struct {
	fd       int
	syncEach bool
	buffer   [4 * kib]byte
}

func openRaw(path string, flags int) (*rawFile, error) {
	fd, err := uninterrupted(func() (int, error) { return unix.Open(path, flags|unix.O_CLOEXEC, 0) })
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &rawFile{fd: fd}, nil
}

func (f *rawFile) Write(data []byte) (int, error) {
	n, err := uninterrupted(func() (int, error) { return unix.Write(f.fd, data) })
	switch {
	case err != nil:
		return 0, err
	case n < len(data):
		return n, io.ErrShortWrite
	case f.syncEach:
		return n, unix.Fsync(f.fd)
	}
	return n, nil
}

func (f *rawFile) next() ([]byte, error) {
	n, err := uninterrupted(func() (int, error) { return unix.Read(f.fd, f.buffer[:]) })
	return f.buffer[:max(n, 0)], err
}

func (f *rawFile) Close() error { return unix.Close(f.fd) }

func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); err != unix.EINTR { //nolint:errorlint // a bare errno
			return n, err
		}
	}
}

// readFile copies a file with reads of 1 MiB.
func readFile(path string, out io.Writer) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// The wrappers hide the shortcuts with which Copy would bypass the buffer.
	_, err = io.CopyBuffer(struct{ io.Writer }{out}, struct{ io.Reader }{file}, make([]byte, mib))
	return err
}
