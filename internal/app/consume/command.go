package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/app/consume/supervisor"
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
)

// stopDelay is how long our own signal may lag behind the command's, when both are told to stop.
const stopDelay = 500 * time.Millisecond

// runCommand runs the command on a batch, with our own standard output if stdout is nil.
// It returns a *failure if the batch may be to blame.
func (w *worker) runCommand(ctx context.Context, j *job, in *input, stdout *os.File) error {
	outcome, err := w.supervisor.Run(ctx, supervisor.Job{
		Stdin: in.file, Stdout: stdout, Env: w.group.variables(in.offsets, j.attempts+1),
		Locks: slices.Collect(maps.Values(j.locks)), Timeout: w.opts.Timeout,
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
func (w *worker) capture(ctx context.Context, j *job, in *input) error {
	pipe, stdout, err := os.Pipe()
	if err != nil {
		return err
	}
	defer pipe.Close()
	if raw, err := pipe.SyscallConn(); err == nil { // with the usual 64 KiB, the command would wait while a chunk is staged
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, copyBytes) })
	}
	if w.opts.Timeout > 0 {
		_ = pipe.SetReadDeadline(time.Now().Add(w.opts.Timeout)) // every pipe takes one
	}
	copied := make(chan error, 1)
	go func() {
		err := w.printed.readFrom(pipe, func() {
			if w.opts.Source == nil { // a source is closed while the command runs
				w.printed.stageEarly(w.output, w.group.files)
			}
		})
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			_, _ = io.Copy(io.Discard, pipe) // or the command would wait for ever
		}
		copied <- err
	}()
	if err := errors.Join(w.runCommand(ctx, j, in, stdout), stdout.Close()); err != nil {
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

// variables sets those that do not apply to "", so that none is inherited from an outer consume.
func (g group) variables(batch ranges, attempt int) []string {
	// Linux starts no program with a variable of 128 KiB.
	const maxVariableBytes = 64 << 10
	all := batch.String()
	if len(all) > maxVariableBytes {
		all = ""
	}
	var partition, first, last string
	if number, offsets, alone := batch.only(); alone {
		partition, first, last = strconv.Itoa(number), strconv.FormatInt(offsets.first, 10), strconv.FormatInt(offsets.last, 10)
	}
	return []string{
		"TOPICFS_TOPIC=" + path.Base(g.topic), "TOPICFS_GROUP=" + g.name,
		"TOPICFS_OFFSETS=" + all, "TOPICFS_ATTEMPT=" + strconv.Itoa(attempt),
		"TOPICFS_PARTITION=" + partition, "TOPICFS_FIRST_OFFSET=" + first, "TOPICFS_LAST_OFFSET=" + last,
	}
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
