package daemon

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/objects"
)

// Go cannot fork, so --daemon runs the same command line again. The child has a
// pipe to its parent, on which it writes its first messages and then readyMark.
// If the pipe closes without one, the child has failed.
const (
	parentPipeVariable = "_TOPICFS_PARENT_PIPE"
	readyMark          = "\x00\n"
)

// ExitStatus is an error that has been printed already.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func startInBackground(ctx context.Context, args []string, console io.Writer) error {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	messages := os.NewFile(uintptr(ends[0]), "pipe")
	defer messages.Close()
	// Inherited under its own number, so that it displaces no descriptor that --config names.
	if _, err := unix.FcntlInt(uintptr(ends[1]), unix.F_SETFD, 0); err != nil {
		return err
	}
	child := exec.Command(programPath(), args...)
	child.Env = append(os.Environ(), fmt.Sprintf("%s=%d", parentPipeVariable, ends[1]))
	child.Stdin = os.Stdin
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := errors.Join(child.Start(), unix.Close(ends[1])); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = child.Process.Signal(syscall.SIGTERM) })()

	if relay(messages, console) {
		return context.Cause(ctx)
	}
	_ = child.Wait() // its state says more
	if status := child.ProcessState.ExitCode(); status > 0 {
		return ExitStatus(status)
	}
	return fmt.Errorf("the daemon ended before the mount was usable: %s", child.ProcessState)
}

// relay copies the child's messages as they come, and reports whether it became ready.
func relay(from io.Reader, to io.Writer) (ready bool) {
	for lines := bufio.NewReader(from); ; {
		line, err := lines.ReadString('\n')
		if line == readyMark {
			return true
		}
		fmt.Fprint(to, line)
		if err != nil {
			return false
		}
	}
}

// parentPipe returns nil unless startInBackground started this process.
func parentPipe() *os.File {
	fd, err := strconv.Atoi(os.Getenv(parentPipeVariable))
	if err != nil {
		return nil
	}
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "pipe")
}

// leaveCaller lets go of the caller's folder, terminal, pipes and locks. What the
// runtime prints if it crashes goes to logFile, unless that is nil.
func leaveCaller(logFile *os.File) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	for fd, file := range []*os.File{null, null, cmp.Or(logFile, null)} {
		if err := unix.Dup3(int(file.Fd()), fd, 0); err != nil {
			return err
		}
	}
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		// All that Go opens is close-on-exec, so the rest was inherited.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	if err := objects.AnchorFiles(); err != nil {
		return err
	}
	return os.Chdir("/")
}
