package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/app/consume/supervisor"
	"topicfs/internal/base/progress"
)

// failure is a batch's fault, which trying again or setting records aside may mend.
// Any other error ends the worker.
type failure struct {
	cause error
	// status is the command's exit status as a shell or timeout(1) would give it.
	status int
}

func (f *failure) Error() string { return f.cause.Error() }

// Exit statuses, by the conventions of sysexits.h, timeout(1) and the shell.
const (
	laterStatus      = 75
	timedOutStatus   = 124
	cannotExecStatus = 126
	notFoundStatus   = 127
	signaledStatus   = 128
	killedStatus     = signaledStatus + int(syscall.SIGKILL)
)

// stopDelay is how long our own signal may lag behind the command's, when both are told to stop.
const stopDelay = 500 * time.Millisecond

// slot is what one command at a time runs in.
type slot struct {
	supervisor supervisor.Supervisor
	printed    printed
}

func newSlots(opts Options) []*slot {
	slots, env := make([]*slot, max(opts.Jobs, 1)), inheritedEnv()
	if len(slots) > 1 {
		appendTo(opts.Stdout)
		appendTo(opts.Stderr)
	}
	for i := range slots {
		slots[i] = &slot{
			supervisor: supervisor.Supervisor{Command: opts.Command, Env: env, Stdout: opts.Stdout, Stderr: opts.Stderr},
			printed:    printed{maxChunks: max(maxPrintedInMemory/copyBytes/len(slots), 1)},
		}
	}
	return slots
}

// appendTo keeps commands from writing over each other in a file that they share, as make does.
// copy_file_range, which cat uses, does not lock the file's position.
func appendTo(output io.Writer) {
	file, isFile := output.(*os.File)
	if !isFile {
		return
	}
	if raw, err := file.SyscallConn(); err == nil { // otherwise the commands cannot write to it either
		_ = raw.Control(func(fd uintptr) {
			if flags, err := unix.FcntlInt(fd, unix.F_GETFL, 0); err == nil {
				_, _ = unix.FcntlInt(fd, unix.F_SETFL, flags|unix.O_APPEND)
			}
		})
	}
}

// attempt is one run of the command. Until hasEnded, its slot and err belong to the goroutine that waits for it.
type attempt struct {
	job    *job
	slot   *slot
	in     *input
	env    []string
	locks  []*os.File
	before progress.Attempts // at its records
	// isSuspect says that its records may have killed earlier workers, so that nothing runs beside it.
	isSuspect bool

	started  time.Time
	pid      atomic.Int64
	hasEnded atomic.Bool
	err      error
	// read and records are from gatherer.readWhole.
	read    ranges
	records int
}

func (a *attempt) number() int { return a.before.Count + 1 }

// ifCrashed returns the counts that hold if the worker dies during the attempt.
func (a *attempt) ifCrashed() progress.Attempts {
	most := suspectCrashes
	if a.isSuspect && a.in.offsets.count() == 1 {
		most = progress.MaxCrashes
	}
	return progress.Attempts{Count: a.number(), Failures: a.before.Failures, Crashes: min(a.before.Crashes+1, most)}
}

// launch wakes the worker when the command has started, and once it has ended.
func (w *worker) launch(ctx context.Context, a *attempt) {
	for partition := range partitionsOf(a.job) {
		a.locks = append(a.locks, w.locks[partition])
	}
	a.started = time.Now()
	go func() {
		if w.output == nil {
			a.err = w.runCommand(ctx, a, nil)
		} else {
			a.err = w.capture(ctx, a)
		}
		if a.err != nil { // this may take seconds, which other jobs need not wait for
			a.slot.supervisor.EndLeftovers()
		}
		a.hasEnded.Store(true)
		w.watcher.commands.send()
	}()
}

// runCommand runs the command on a batch, with our own standard output if stdout is nil.
// It returns a *failure if the batch may be to blame.
func (w *worker) runCommand(ctx context.Context, a *attempt, stdout *os.File) error {
	outcome, err := a.slot.supervisor.Run(ctx, supervisor.Job{
		Stdin: a.in.file, Stdout: stdout, Env: a.env, Locks: a.locks, Timeout: w.opts.Timeout,
		Started: func(pid int) {
			a.pid.Store(int64(pid))
			w.watcher.commands.send()
		},
	})
	if err != nil {
		return err
	}
	failed := w.failureOf(outcome)
	if failed == nil {
		return nil
	}
	// Ctrl-C and systemd signal both the command and the worker. Wait for our signal, or a good record could become a dead letter.
	if signal := syscall.Signal(failed.status - signaledStatus); w.deadLetters != nil &&
		(signal == syscall.SIGINT || signal == syscall.SIGTERM || signal == syscall.SIGHUP) {
		select {
		case <-ctx.Done():
		case <-time.After(stopDelay):
		}
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case failed.status == cannotExecStatus || failed.status == notFoundStatus:
		return fmt.Errorf("%w, which means that a program is missing or cannot be run", failed.cause)
	}
	return failed
}

// failureOf returns nil for a success.
func (w *worker) failureOf(outcome supervisor.Outcome) *failure {
	switch status := outcome.Status; {
	case outcome.TimedOut:
		return w.timedOut()
	case status.Signaled():
		return &failure{fmt.Errorf("signal: %s", status.Signal()), signaledStatus + int(status.Signal())}
	case status.ExitStatus() != 0:
		return &failure{fmt.Errorf("exit status %d", status.ExitStatus()), status.ExitStatus()}
	}
	return nil
}

func (w *worker) timedOut() *failure {
	return &failure{fmt.Errorf("timed out after %s", w.opts.Timeout), timedOutStatus}
}

// capture runs the command, and keeps what it prints. The command gets a pipe, since
// opening /dev/stdout would truncate a file. As in the shell's $(...), the output ends only when
// all who have the pipe have closed it.
func (w *worker) capture(ctx context.Context, a *attempt) error {
	pipe, stdout, err := os.Pipe()
	if err != nil {
		return err
	}
	defer pipe.Close()
	// Several commands at once would hold too much of the server's memory, and a source is closed while they run.
	stagesEarly, printed := w.opts.Jobs <= 1 && w.opts.Source == nil, &a.slot.printed
	if raw, err := pipe.SyscallConn(); err == nil && stagesEarly { // with the usual 64 KiB, the command would wait while a chunk is staged
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, copyBytes) })
	}
	if w.opts.Timeout > 0 {
		_ = pipe.SetReadDeadline(time.Now().Add(w.opts.Timeout)) // every pipe takes one
	}
	copied := make(chan error, 1)
	go func() {
		err := printed.readFrom(pipe, func() {
			if stagesEarly {
				printed.stageEarly(w.output, w.group.files)
			}
		})
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			_, _ = io.Copy(io.Discard, pipe) // or the command would wait for ever
		}
		copied <- err
	}()
	if err := errors.Join(w.runCommand(ctx, a, stdout), stdout.Close()); err != nil {
		_ = pipe.SetReadDeadline(time.Now()) // a child may still have it open
		<-copied
		return err
	}
	// Once we are told to stop, the rest of a finished command's output gets only a moment.
	defer context.AfterFunc(ctx, func() { _ = pipe.SetReadDeadline(time.Now().Add(stopDelay)) })()
	if err = <-copied; errors.Is(err, os.ErrDeadlineExceeded) {
		return cmp.Or(context.Cause(ctx), error(w.timedOut()))
	}
	return err
}

// describe names a batch in a message.
func (g group) describe(batch ranges, attempt int) string {
	const maxNamed = 16
	named, more := batch, ""
	if len(batch) > maxNamed {
		named, more = batch.of(batch.partitions()[:maxNamed]), fmt.Sprintf(" and %d more partitions", len(batch)-maxNamed)
	}
	return fmt.Sprintf("%s, offsets %s%s, attempt %d", path.Base(g.topic), named, more, attempt)
}
