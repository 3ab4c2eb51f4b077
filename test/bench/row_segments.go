package main

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"topicfs/test/bench/report"
)

const (
	fileItself   = "the file itself"
	firstSegment = "00000000000000000000.log"
)

func segmentsRow(l *lab) error {
	in, err := l.plainRecords()
	if err != nil {
		return err
	}
	t, err := l.createLocal(spec{})
	if err != nil {
		return err
	}
	defer func() { warn(t.remove()) }()
	mounted, onDisk := t.path("0/segments/%s", firstSegment), filepath.Join(t.files(), firstSegment)
	_, err = t.load(in)
	if err := errors.Join(err, t.tell("ctl", "roll", "flush"), l.command(nil, "cmp", mounted, onDisk)); err != nil {
		return err
	}
	info, err := os.Stat(onDisk)
	if err != nil {
		return err
	}

	compare := func(title string, move func(path string) error) {
		rates := l.report.New(report.Metric{Title: title, Unit: report.MBPerSecond, Targets: []report.Target{report.Times(0.9, fileItself).Aim(1)}})
		through := func(name, path string) contender {
			return contender{name, func() error {
				took, err := timed(func() error { return move(path) })
				if err == nil {
					rates.Add(name, perSecond(int(info.Size()), took)/1e6)
				}
				return err
			}}
		}
		l.interleave(3*l.rounds, through(topicfs, mounted), through(fileItself, onDisk))
	}
	compare("A file in `segments/`, by read", func(path string) error { return readFile(path, io.Discard) })
	compare("A file in `segments/`, by sendfile to a socket", func(path string) error { return sendFile(path, int(info.Size())) })
	return nil
}

// sendFile sends a file over loopback TCP. It calls sendfile itself, as io.Copy would fall back unseen.
func sendFile(path string, size int) error {
	file, err := openRaw(path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer listener.Close()
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	if err := unix.Connect(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: listener.Addr().(*net.TCPAddr).Port}); err != nil {
		return err
	}
	receiver, err := listener.Accept()
	if err != nil {
		return err
	}
	defer receiver.Close()

	received := make(chan error, 1)
	go func() {
		var n int
		var err error
		buffer := make([]byte, mib)
		for left := size; left > 0 && err == nil; left -= n {
			n, err = receiver.Read(buffer)
		}
		received <- err
	}()
	for left := size; left > 0; {
		n, err := uninterrupted(func() (int, error) { return unix.Sendfile(socket, file.fd, nil, left) })
		if err != nil {
			return err
		}
		if n == 0 {
			return io.ErrUnexpectedEOF
		}
		left -= n
	}
	return <-received
}
