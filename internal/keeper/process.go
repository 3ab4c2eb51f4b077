package keeper

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/ipc"
)

// A server is started with this one argument, and finds its link and its own binary at these descriptors.
const (
	serverFlag       = "--mount-server"
	linkFD, binaryFD = 3, 4
)

var errOverdue = errors.New("it took too long")

// process is the keeper's view of a server.
type process struct {
	*os.Process
	link     link
	stopping bool // it has been told to stop, or has begun to
	// messages is closed once the process is gone. From then on outcome is nil if it ended
	// well, and deliberate says whether it said so itself.
	messages   chan message
	outcome    error
	deliberate bool
	stuck      atomic.Bool // it has died, but cannot exit yet
}

func (k *Keeper) start(binary *os.File, start Start) (*process, error) {
	ours, theirs, err := ipc.NewLink()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	command := &exec.Cmd{
		Path: fmt.Sprint("/proc/self/fd/", binaryFD), Args: []string{k.Program, serverFlag},
		Stderr: os.Stderr, ExtraFiles: []*os.File{theirs, binary},
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}
	if err := command.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot run %s: %w", k.Program, errors.Unwrap(err)), ours.Close())
	}
	s := &process{Process: command.Process, link: link{ours}, messages: make(chan message, 8)}
	start.Keeper, start.Restarts, start.Reloads = os.Getpid(), k.restarts, k.reloads
	if start.Cause == Reload {
		start.Reloads++
	}
	_ = s.link.send(message{Type: msgStart, Start: start, files: k.Files}) // if it has gone already, listen tells why
	go k.listen(s, command)
	return s, nil
}

func (k *Keeper) listen(s *process, command *exec.Cmd) {
	defer close(s.messages)
	defer s.link.Close()
	for {
		m, err := s.link.receive()
		if err != nil {
			break
		}
		if sentinel, sent := m.files[sentinelName]; sent {
			go s.watch(sentinel)
		}
		switch m.Type {
		case msgSettled:
			k.failedStarts.Store(0)
		case msgEnded:
			s.outcome, s.deliberate = decodeError(m.Error), true
		default:
			s.messages <- m
		}
	}
	if s.stuck.Load() {
		go func() { _ = command.Wait() }() // only to reap it, once its successor has freed it
		s.outcome = fault.Damaged.Errorf("the server, process %d, died", s.Pid)
		return
	}
	// A server whose link has broken may still be running, and must not run beside its successor.
	if !s.deliberate {
		defer time.AfterFunc(time.Second, func() { s.signal(syscall.SIGKILL) }).Stop()
	}
	if err := command.Wait(); !s.deliberate || s.outcome == nil && err != nil {
		s.outcome = fault.Damaged.Errorf("the server, process %d, ended (%s)", s.Pid, command.ProcessState)
	}
}

// await waits for a message, and returns its files. Otherwise the process is gone when it returns.
func (s *process) await(kind string, deadline <-chan time.Time) (Files, error) {
	for overdue := false; ; {
		select {
		case m, open := <-s.messages:
			switch {
			case open && m.Type == kind && !overdue:
				return m.files, nil
			case open:
			case overdue:
				return nil, errOverdue
			case s.outcome == nil:
				return nil, fault.Closed.Errorf("the server was stopped")
			default:
				return nil, s.outcome
			}
		case <-deadline:
			overdue = true
			s.signal(syscall.SIGKILL)
		}
	}
}

// kill returns once the process is gone.
func (s *process) kill() {
	s.signal(syscall.SIGKILL)
	for m := range s.messages {
		m.files.close()
	}
}

// send and signal fail only if the process has gone, which messages then tells.
func (s *process) send(kind string)             { _ = s.link.send(message{Type: kind}) }
func (s *process) signal(signal syscall.Signal) { _ = s.Signal(signal) }
