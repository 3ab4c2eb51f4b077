// Package supervisor runs a command so that no part of it outlives the worker that asked for it.
//
// A worker that is killed can end nothing, and the kernel's parent-death signal reaches only a
// direct child. So commands are started by a second process, the supervisor. It adopts their
// orphans and holds the worker's locks. Once the worker has gone, it ends all its descendants,
// and only then frees the locks by its own exit.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"topicfs/internal/base/ipc"
)

// Supervisor runs one command again and again, one run at a time. Its process starts with the
// first run, and serves later ones too, so that a run costs no more than the command does.
type Supervisor struct {
	Command        []string
	Env            []string // of every run
	Stdout, Stderr io.Writer

	process *exec.Cmd // nil unless it runs
	link    link
	// leftovers says that the last run has left processes behind.
	leftovers bool
}

// Job is what one run of the command gets.
type Job struct {
	Stdin *os.File
	// Stdout is nil for the Supervisor's.
	Stdout *os.File
	// Env is added to the Supervisor's. It may take up to 90 KiB.
	Env []string
	// Locks stay open for as long as any part of the job lives.
	Locks []*os.File
	// Timeout is 0 for none.
	Timeout time.Duration
	// Started is told the command's process id.
	Started func(pid int)
}

// Outcome is how the command has ended.
type Outcome struct {
	Status   syscall.WaitStatus
	TimedOut bool
}

// ErrGone says that the supervisor was killed, as by a command that kills its parent.
var ErrGone = errors.New("its supervisor has gone")

// Run waits for the command, which gets SIGTERM when ctx ends. What it leaves running stays
// supervised until Release, EndLeftovers or End, one of which must come before the next Run.
func (s *Supervisor) Run(ctx context.Context, job Job) (Outcome, error) {
	if s.process == nil {
		if err := s.start(); err != nil {
			return Outcome{}, fmt.Errorf("cannot start its supervisor: %w", err)
		}
	}
	report, err := s.request(ctx, job)
	if err != nil {
		s.End()
		return Outcome{}, fmt.Errorf("%w: %w", ErrGone, err)
	}
	s.leftovers = report.Leftovers
	if report.StartError != "" {
		return Outcome{}, errors.New(report.StartError)
	}
	return report.Outcome, nil
}

func (s *Supervisor) request(ctx context.Context, job Job) (r report, err error) {
	if err := s.link.sendJob(job); err != nil {
		return r, err
	}
	told := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = s.link.send(request{Terminate: true}) // the report's absence tells of any trouble
		close(told)
	})
	if _, err = s.link.receive(&r); err == nil && r.PID != 0 {
		job.Started(r.PID)
		_, err = s.link.receive(&r)
	}
	if !stop() {
		<-told
	}
	return r, err
}

func (s *Supervisor) start() error {
	ours, theirs, err := ipc.NewLink()
	if err != nil {
		return err
	}
	defer theirs.Close()
	process := exec.Command("/proc/self/exe", append([]string{flag}, s.Command...)...)
	process.Args[0], process.Env = "topicfs", s.Env
	// The link is its standard input, so that any further descriptors that we inherited reach the command.
	process.Stdin, process.Stdout, process.Stderr = theirs, s.Stdout, s.Stderr
	// In a process group of its own, it outlives a signal to the worker's.
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := process.Start(); err != nil {
		return errors.Join(err, ours.Close())
	}
	s.process, s.link = process, link{ours}
	return nil
}

// Release lets what the last run has left behind live on, as the daemon that a finished job has started.
func (s *Supervisor) Release() {
	if s.leftovers {
		_ = s.process.Process.Kill() // it fails only if the process has gone
		s.End()
	}
}

// EndLeftovers returns once nothing is left of the last run.
func (s *Supervisor) EndLeftovers() {
	if s.leftovers {
		s.End()
	}
}

// End returns once the supervisor and all that it supervises have ended. A later Run starts another.
func (s *Supervisor) End() {
	if s.process != nil {
		_ = s.link.Close()
		_ = s.process.Wait() // however it has ended, it has
		s.process, s.leftovers = nil, false
	}
}
