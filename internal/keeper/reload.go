package keeper

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/ipc"
)

// prepareDeadline bounds the part of a new server's start that goes on beside the old one.
const prepareDeadline = time.Minute

// reload replaces a server by the binary that is now at the program's path. It returns the server
// that serves afterwards. If that is not the new one, refusal says why. After err, none serves.
func (k *Keeper) reload(old *process) (serving *process, refusal, err error) {
	binary, refusal := os.Open(k.Program)
	if refusal != nil {
		return old, refusal, nil
	}
	defer func() { _ = binary.Close() }() // it was only held
	next, refusal := k.start(binary, Start{Cause: Reload})
	if refusal == nil {
		_, refusal = next.await(msgPrepared, time.After(prepareDeadline))
	}
	if refusal != nil {
		return old, fmt.Errorf("the new server did not start, so the old one goes on: %w", refusal), nil
	}
	if refusal = old.leave(); refusal != nil {
		next.kill()
		return old, refusal, nil
	}
	if refusal = k.proceed(next, time.After(restartDeadline)); refusal != nil {
		serving, err = k.restart(fmt.Errorf("a reload failed: %w", refusal))
		return serving, fmt.Errorf("the new server could not take over, so the old binary was started again: %w", refusal), err
	}
	k.binary, binary = binary, k.binary
	k.reloads++
	return next, nil, nil
}

// leave returns nil once the server has made way, or crashed, which comes to the same.
func (s *process) leave() error {
	s.send(msgLeave)
	for m := range s.messages {
		switch m.Type {
		case msgRefused:
			return decodeError(m.Error)
		case msgStopping:
			s.stopping = true
			return fault.Closed.Errorf("topicfs is shutting down")
		}
	}
	return nil
}

// A reload is asked for by a signal, and answered in a file in memory that the caller opens
// through /proc. So exactly those may ask who may stop the daemon, and nothing listens.
// The caller writes a token there, and the keeper adds the outcome.
const (
	// ReloadFileName is that file's name.
	ReloadFileName = "topicfs-reload"
	reloadSignal   = syscall.SIGUSR2
	tokenBytes     = 16
)

type reloadRequests struct {
	file    *os.File
	signals chan os.Signal
}

func listenForReloads() (r reloadRequests, err error) {
	r.signals = make(chan os.Signal, 1)
	signal.Notify(r.signals, reloadSignal)
	r.file, err = ipc.NewMemoryFile(ReloadFileName)
	return r, err
}

// answer ignores a signal that comes without a request.
func (r reloadRequests) answer(reload func() error) {
	request := make([]byte, tokenBytes+1)
	if n, _ := r.file.ReadAt(request, 0); n != tokenBytes {
		return
	}
	outcome := encodeError(reload())
	// A caller who gave up may have been followed by another, who must not get this answer.
	current := make([]byte, tokenBytes)
	if _, err := r.file.ReadAt(current, 0); err == nil && bytes.Equal(current, request[:tokenBytes]) {
		_, _ = r.file.WriteAt(outcome, tokenBytes) // without it the caller waits until it is stopped
	}
}

// RequestReload has a keeper reload, and waits for the outcome. file is its ReloadFileName, open to read and write.
func RequestReload(ctx context.Context, pidfd int, file *os.File) error {
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return os.NewSyscallError("flock", err)
	}
	if err := file.Truncate(0); err != nil {
		return err
	}
	if _, err := file.WriteString(rand.Text()[:tokenBytes]); err != nil {
		return err
	}
	if err := unix.PidfdSendSignal(pidfd, reloadSignal, nil, 0); err != nil {
		return os.NewSyscallError("pidfd_send_signal", err)
	}
	const pollMs = 2
	for ctx.Err() == nil {
		ended, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, pollMs)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
		outcome, err := io.ReadAll(file)
		switch {
		case err != nil:
			return err
		case len(outcome) > 0:
			return decodeError(outcome)
		case ended > 0:
			return fault.Closed.Errorf("the daemon has ended").Remedy("see its log")
		}
	}
	return context.Cause(ctx)
}
