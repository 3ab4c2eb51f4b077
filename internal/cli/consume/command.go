package consume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

// failure is a batch's fault, which trying again or setting records aside may mend.
// Any other error ends the worker.
type failure struct {
	cause error
	// status is the command's exit status as a shell or timeout(1) would give it.
	status int
}

func (f *failure) Error() string { return f.cause.Error() }

const (
	timedOutStatus = 124
	signaledStatus = 128
	// killDelay is the time that a command which has timed out gets to end by itself.
	killDelay = 2 * time.Second
	// stopDelay is how long our own signal may lag behind the command's, when both are told to stop.
	stopDelay = 500 * time.Millisecond
)

// runCommand runs the command on a batch. It returns a *failure if it started and did not exit 0.
func (w *worker) runCommand(ctx context.Context, in *input, attempt int, stdout io.Writer) error {
	cmd := exec.CommandContext(ctx, w.opts.Command[0], w.opts.Command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = in.file, stdout, w.opts.Stderr
	cmd.Env = append(os.Environ(), w.group.variables(in.offsets, attempt)...)
	// Our death frees the locks, so the command must not carry on beside the next
	// worker. The kernel ties that signal to the thread that starts the command.
	// A timeout must also reach the command's children, so it needs a process group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM, Setpgid: w.opts.Timeout > 0}
	cmd.Cancel = func() error { return signalAll(cmd, syscall.SIGTERM) }
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	timedOut, err := waitAtMost(cmd, w.opts.Timeout)
	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		// A command that is told to stop may well exit 0 with its work half done.
		return context.Cause(ctx)
	case timedOut:
		return &failure{fmt.Errorf("timed out after %s", w.opts.Timeout), timedOutStatus}
	case !errors.As(err, &exit):
		return err
	}
	status := exit.ExitCode()
	if state, ok := exit.Sys().(syscall.WaitStatus); ok && state.Signaled() {
		status = signaledStatus + int(state.Signal())
	}
	// Ctrl-C and systemd signal us both. That is not the records' fault.
	if signal := syscall.Signal(status - signaledStatus); w.deadLetters != nil &&
		(signal == syscall.SIGINT || signal == syscall.SIGTERM || signal == syscall.SIGHUP) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(stopDelay):
		}
	}
	return &failure{err, status}
}

// waitAtMost ends a command that runs out of time. A limit of 0 is none.
func waitAtMost(cmd *exec.Cmd, limit time.Duration) (timedOut bool, err error) {
	if limit == 0 {
		return false, cmd.Wait()
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case err := <-ended:
		return false, err
	case <-time.After(limit):
	}
	_ = signalAll(cmd, syscall.SIGTERM) // it fails only if all have gone
	kill := time.AfterFunc(killDelay, func() { _ = signalAll(cmd, syscall.SIGKILL) })
	err = <-ended
	kill.Stop()
	_ = signalAll(cmd, syscall.SIGKILL) // no child may carry on beside the next attempt
	return true, err
}

// signalAll signals the command's process group, if it has one of its own.
func signalAll(cmd *exec.Cmd, signal syscall.Signal) error {
	if cmd.SysProcAttr.Setpgid {
		return syscall.Kill(-cmd.Process.Pid, signal)
	}
	return cmd.Process.Signal(signal)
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
		"TOPICFS_TOPIC=" + path.Base(g.topic), "TOPICFS_GROUP=" + g.name, "TOPICFS_OFFSETS=" + all, "TOPICFS_ATTEMPT=" + strconv.Itoa(attempt),
		"TOPICFS_PARTITION=" + partition, "TOPICFS_FIRST_OFFSET=" + first, "TOPICFS_LAST_OFFSET=" + last,
	}
}

// describe names a batch in a message.
func (g group) describe(batch ranges, attempt int) string {
	const maxNamed = 16
	named, more := batch, ""
	if len(batch) > maxNamed {
		named, more = ranges{}, fmt.Sprintf(" and %d more partitions", len(batch)-maxNamed)
		for _, partition := range batch.partitions()[:maxNamed] {
			named[partition] = batch[partition]
		}
	}
	return fmt.Sprintf("%s, offsets %s%s, attempt %d", path.Base(g.topic), named, more, attempt)
}
