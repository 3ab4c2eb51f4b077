// Package consume feeds a group's pending records to a command. It is a client
// like any other: it uses only the files of a mount.
package consume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"topicfs/internal/vfs/format"
)

// Options says what to consume, and how.
type Options struct {
	GroupDir       string
	Command        []string
	Format         format.Format
	MaxRecords     int // 0 for no limit
	Follow         bool
	Stdout, Stderr io.Writer
}

// Run handles one batch, or with Follow batch after batch until ctx or the mount ends.
// Committing comes last, so that a death at any point repeats records and misses none.
func Run(ctx context.Context, opts Options) error {
	g, err := openGroup(opts.GroupDir)
	if err != nil {
		return err
	}
	if _, err := exec.LookPath(opts.Command[0]); err != nil {
		return err
	}
	if opts.Follow {
		return follow(ctx, g, opts)
	}
	locks, _, err := g.claim(opts.MaxRecords)
	if err == nil {
		_, err = handleBatch(ctx, g, locks, opts)
	}
	return err
}

func follow(ctx context.Context, g group, opts Options) error {
	// The watch comes before the first look, so that no record falls between them.
	w, err := watch(g)
	if err != nil {
		return err
	}
	for {
		locks, held, err := g.claim(opts.MaxRecords)
		if err != nil {
			return w.unlessEnded(err)
		}
		handled, err := handleBatch(ctx, g, locks, opts)
		if err != nil {
			return err
		}
		if handled && ctx.Err() == nil {
			continue
		}
		if more, err := w.wait(ctx, held); !more {
			return err
		}
	}
}

// handleBatch consumes the locked partitions, and releases them.
func handleBatch(ctx context.Context, g group, locks locks, opts Options) (handled bool, err error) {
	if len(locks) == 0 {
		return false, nil
	}
	defer locks.release()

	// Opened first, so that a group that takes no commits fails before any work is
	// done, and a topic that is deleted and made again is not committed by mistake.
	commit, err := os.OpenFile(g.file("commit"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return false, err
	}
	defer commit.Close()

	b, err := gather(ctx, g, locks.partitions(), opts)
	if err != nil {
		return false, err
	}
	defer b.input.Close()
	if b.records == 0 {
		return false, nil
	}
	locks.keepOnly(b.last)

	if err := feed(ctx, b.input, opts); err != nil {
		return false, fmt.Errorf("%s: %w; nothing of the batch is committed", opts.Command[0], err)
	}
	_, err = commit.Write(b.commitLines())
	if err = errors.Join(err, commit.Close()); err != nil {
		return false, fmt.Errorf("the batch was handled but may not be committed, so it may come again: %w", err)
	}
	return true, nil
}

func feed(ctx context.Context, input *os.File, opts Options) error {
	cmd := exec.CommandContext(ctx, opts.Command[0], opts.Command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, opts.Stdout, opts.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	// Our death frees the locks, so the command must not carry on beside the next
	// worker. The kernel ties that signal to the thread that starts the command.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	if ctx.Err() != nil {
		// A command that is told to stop may well exit 0 with its work half done.
		return context.Cause(ctx)
	}
	return err
}
