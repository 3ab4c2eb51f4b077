// Package keeper lets open files outlive the process that serves them.
//
// A small Keeper holds the FUSE device and the saved state, and starts each server in turn.
// A server speaks to it through a Session.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/internal/base/fault"
)

// Whatever has crashed one server may crash the next, so crashes are counted in three places. A server counts them
// for each request that is sent again, and for each open file that it restores, and gives that one thing up
// after MaxCrashes. The keeper counts the servers that get nowhere, and gives the mount up after maxFailedStarts.
const (
	// MaxCrashes is how many crashes in a row may happen during the work on one request or one open file.
	MaxCrashes = 2
	// maxFailedStarts is how many servers in a row may end before they have said Settled or GaveUp.
	maxFailedStarts = 5
	// firstPause follows the first failed start. Each further one waits four times as long.
	firstPause = 100 * time.Millisecond
	// restartDeadline bounds how long callers wait for a server. They cannot even be killed meanwhile.
	restartDeadline = 2 * time.Minute
)

// Keeper starts servers one after another, and holds what they hand on. It never uses the mount:
// if the server died during such a call, the keeper would hang and could start no other.
type Keeper struct {
	// Program is the path at which a reload looks for the binary.
	Program string
	// Files goes to each server, with all that earlier ones have added.
	Files Files
	Log   *slog.Logger
	// Serving is called when the first server serves, and Stopping when one stops for good.
	Serving, Stopping func()

	binary            *os.File // the one that serves, whatever is at its path now
	restarts, reloads int
	failedStarts      atomic.Int32 // a server's msgSettled sets it back to 0
}

// Run returns once a server has stopped for good, or none could be started. The end
// of ctx stops the server. The caller must then exit, which closes the device.
func (k *Keeper) Run(ctx context.Context) (err error) {
	// The kernel kills a server when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	requests, err := listenForReloads()
	if err != nil {
		return err
	}
	quit := make(chan os.Signal, 1)
	signal.Notify(quit, syscall.SIGQUIT)
	if k.binary, err = os.Open("/proc/self/exe"); err != nil {
		return err
	}
	s, err := k.start(k.binary, Start{Cause: First})
	if err != nil {
		return err
	}
	stopEarly := context.AfterFunc(ctx, func() { s.signal(syscall.SIGTERM) })
	err = k.bringUp(s, nil)
	stopEarly()
	if err != nil {
		return err
	}
	k.Serving()
	for stop := ctx.Done(); ; {
		select {
		case <-stop:
			stop, s.stopping = nil, true
			s.signal(syscall.SIGTERM)
		case <-quit: // whoever sends it wants the server's stacks, not the keeper's
			s.stopping = true
			s.signal(syscall.SIGQUIT)
		case <-requests.signals:
			requests.answer(func() (refusal error) {
				if s.stopping {
					return fault.Closed.Errorf("topicfs is shutting down")
				}
				s, refusal, err = k.reload(s)
				return errors.Join(refusal, err)
			})
		case m, open := <-s.messages:
			switch {
			case m.Type == msgStopping:
				s.stopping = true
				k.Stopping()
			case !open && (s.stopping || s.deliberate):
				return s.outcome
			case !open:
				s, err = k.restart(s.outcome)
			}
		}
		if err != nil {
			return err
		}
	}
}

// bringUp takes a server that has just been started to where it serves, or else ends it.
func (k *Keeper) bringUp(s *process, deadline <-chan time.Time) error {
	if _, err := s.await(msgPrepared, deadline); err != nil {
		return err
	}
	return k.proceed(s, deadline)
}

func (k *Keeper) proceed(s *process, deadline <-chan time.Time) error {
	s.send(msgProceed)
	added, err := s.await(msgServing, deadline)
	for name, fd := range added {
		k.Files.put(name, fd)
	}
	return err
}

// restart starts the binary that last served, until one serves or that is hopeless.
func (k *Keeper) restart(cause error) (*process, error) {
	deadline, why := time.After(restartDeadline), cause.Error()
	for k.failedStarts.Load() < maxFailedStarts {
		if earlier := k.failedStarts.Add(1) - 1; earlier > 0 {
			time.Sleep(firstPause << (2 * (earlier - 1)))
		}
		k.restarts++
		s, err := k.start(k.binary, Start{Cause: Crash, Why: why})
		if err == nil {
			err = k.bringUp(s, deadline)
		}
		if err == nil {
			return s, nil
		}
		cause = fmt.Errorf("%s, and the next one could not take over: %w", why, err)
		if errors.Is(err, errOverdue) || errors.Is(err, fault.NotPermitted) || k.failedStarts.Load() == maxFailedStarts {
			break
		}
		fault.Report(k.Log, "", cause)
	}
	return nil, fault.Damaged.Errorf("the mount has failed: %v", cause).Remedy("run the same mount command again")
}
