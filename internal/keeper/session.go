package keeper

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/ipc"
	"topicfs/internal/base/savestate"
)

// Cause is why a server is started.
type Cause string

const (
	First  Cause = "first"
	Reload Cause = "reload"
	Crash  Cause = "crash"
)

// Start is what a keeper tells a new server.
type Start struct {
	Cause Cause `json:",omitempty"`
	// Why says how the last server ended, after a crash.
	Why string `json:",omitempty"`
	// Keeper is its process id.
	Keeper int `json:",omitempty"`
	// Restarts and Reloads count this start too.
	Restarts, Reloads int `json:",omitempty"`
}

// Session is a serving process's side of its keeper. A nil one belongs to a mount without
// a keeper, and has no State.
type Session struct {
	Start
	// Inherited is what the keeper holds. It stays open for as long as the process lives.
	Inherited Files

	link    link
	state   *savestate.State
	added   Files
	serving chan struct{}
	suspend func() error
}

const stateName = "state"

// IsServer reports whether args, the program's own, come from a keeper.
func IsServer(args []string) bool { return len(args) == 2 && args[1] == serverFlag }

// Join connects to the keeper that started this process.
func Join() (*Session, error) {
	syscall.CloseOnExec(binaryFD)
	// Started through a descriptor, the process would be listed under that number.
	_ = os.WriteFile("/proc/self/comm", []byte("topicfs"), 0)
	socket, err := ipc.OpenLink(os.NewFile(linkFD, "link"))
	s := &Session{link: link{socket}, added: Files{}, serving: make(chan struct{})}
	var m message
	if err == nil {
		m, err = s.link.receive()
	}
	if err != nil || m.Type != msgStart {
		return nil, fmt.Errorf("%s is for topicfs's own use: %w", serverFlag, errors.Join(err, syscall.EBADMSG))
	}
	s.Start, s.Inherited = m.Start, m.files
	return s, nil
}

// Succeeds reports whether an earlier server has served this mount.
func (s *Session) Succeeds() bool { return s != nil && s.Cause != First }

// State is nil before Prepared has returned.
func (s *Session) State() *savestate.State {
	if s == nil {
		return nil
	}
	return s.state
}

// Prepared says that all is done that can be done beside another server. It returns when none
// is left, so that the source and the State are this one's. report hears if the State fails later.
func (s *Session) Prepared(report func(error)) (err error) {
	var saved *os.File
	if s.Succeeds() {
		saved = os.NewFile(uintptr(s.Inherited[stateName]), stateName)
		if err := savestate.CheckState(saved); err != nil {
			return fault.NotPermitted.Errorf("%w", err)
		}
	}
	sentinel := Files{}
	if pidfd, err := startSentinel(); err == nil {
		sentinel[sentinelName] = pidfd
		defer sentinel.close()
	}
	if err := s.link.send(message{Type: msgPrepared, files: sentinel}); err != nil {
		return err
	}
	if m, err := s.link.receive(); err != nil || m.Type != msgProceed {
		return fmt.Errorf("the keeper did not say to proceed: %w", errors.Join(err, syscall.EBADMSG))
	}
	if saved == nil {
		if s.state, err = savestate.NewState(report); err != nil {
			return err
		}
		return s.Keep(stateName, s.state.Fd())
	}
	if s.state, err = savestate.OpenState(saved, report); err != nil {
		return err
	}
	return rollback(s.state, disk.OS{})
}

// Keep has the keeper hold a copy of a descriptor for later servers, from Serving on.
func (s *Session) Keep(name string, fd int) error {
	if s == nil {
		return nil
	}
	kept, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	s.added.put(name, kept)
	return nil
}

// OnLeave sets how the mount makes way for a successor. If suspend fails, the mount must serve on.
func (s *Session) OnLeave(suspend func() error) { s.suspend = suspend }

// Leave reports whether the server has stopped answering, so that it is to end. Otherwise the keeper is told why not.
func (s *Session) Leave() bool {
	err := s.suspend()
	if err != nil {
		s.tell(msgRefused, err)
	}
	return err == nil
}

// Serving says that requests are being answered. Until then a server may save nothing
// that its predecessor's release could not read, since that one may come back.
// The channel tells of each time that the keeper asks the server to make way.
func (s *Session) Serving() (leave <-chan struct{}, err error) {
	asked := make(chan struct{}, 1)
	go func() {
		for m, err := s.link.receive(); err == nil; m, err = s.link.receive() {
			if m.Type == msgLeave {
				asked <- struct{}{}
			}
		}
	}()
	defer close(s.serving)
	defer s.added.close()
	return asked, s.link.send(message{Type: msgServing, files: s.added})
}

// Settled says that the requests which the predecessor left have been answered. None of them has
// crashed this server, so the keeper counts failed starts from zero again.
func (s *Session) Settled() {
	<-s.serving
	s.tell(msgSettled, nil)
}

// GaveUp says that a request or an open file has reached MaxCrashes, and will not be tried again. That is progress,
// so the keeper counts failed starts from zero again, even if something else crashes this server at once.
func (s *Session) GaveUp() { s.tell(msgSettled, nil) }

// Stopping says that the mount is ending, so that no server is to follow.
func (s *Session) Stopping() { s.tell(msgStopping, nil) }

// End gives the keeper the outcome, just before the process exits. Before Serving,
// fault.NotPermitted says that no later server could take over either.
func (s *Session) End(err error) { s.tell(msgEnded, err) }

func (s *Session) tell(kind string, err error) {
	_ = s.link.send(message{Type: kind, Error: encodeError(err)}) // without its keeper, the process is being killed
}
