package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// command runs a program to its end. With a nil out, its output goes straight to /dev/null.
func (l *lab) command(out io.Writer, name string, args ...string) error {
	cmd := exec.CommandContext(l.ctx, name, args...)
	cmd.Stdout = out
	return runQuietly(cmd)
}

// runQuietly puts a command's standard error into its error.
func runQuietly(cmd *exec.Cmd) error {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w: %.2000s", cmd.Args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// A server is a child process that is stopped at the end of the run, if not before.
type server struct {
	cmd     *exec.Cmd
	logFile string
	done    chan struct{}
}

// startServer starts cmd and waits until it is ready.
func (l *lab) startServer(cmd *exec.Cmd, ready func() bool) (*server, error) {
	logFile, err := os.Create(l.newPath("log"))
	if err != nil {
		return nil, err
	}
	defer logFile.Close()
	cmd.Stderr = logFile
	if cmd.Stdout == nil {
		cmd.Stdout = logFile
	}
	// In a group of its own it misses a Ctrl-C, and so is stopped in good order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s := &server{cmd: cmd, logFile: logFile.Name(), done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState says it all.
		close(s.done)
	}()
	l.atClose(s.halt)

	return s, l.await(cmd.Args[0]+" to start", func() (bool, error) {
		select {
		case <-s.done:
			return false, s.failure()
		default:
			return ready(), nil
		}
	})
}

func (s *server) pid() int { return s.cmd.Process.Pid }

func (s *server) halt() {
	_ = s.cmd.Process.Signal(syscall.SIGTERM) // It may have ended.
	select {
	case <-s.done:
	case <-time.After(patience):
		warn(errors.Join(fmt.Errorf("%s had to be killed", s.cmd.Args[0]), s.cmd.Process.Kill()))
		<-s.done
	}
}

// stop is halt for a server that must end well.
func (s *server) stop() error {
	s.halt()
	if !s.cmd.ProcessState.Success() {
		return s.failure()
	}
	return nil
}

func (s *server) failure() error {
	output, _ := os.ReadFile(s.logFile)
	return fmt.Errorf("%s ended with %s: %s", s.cmd.Args[0], s.cmd.ProcessState, output[max(0, len(output)-2000):])
}

func freePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), listener.Close()
}

// self returns a command that runs this program.
func self(args ...string) *exec.Cmd {
	return exec.Command("/proc/self/exe", args...)
}
