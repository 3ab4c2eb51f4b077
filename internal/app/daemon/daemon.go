package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"topicfs/fusefs"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/ipc"
	"topicfs/internal/base/mountdir"
	"topicfs/internal/keeper"
	"topicfs/internal/source/folders"
)

// daemon is the process that the user started. It is the keeper of the servers that do the work.
type daemon struct {
	Config
	parent *os.File // the pipe to the process that waits for the mount; nil in the foreground
	output *logOutput
	log    *slog.Logger
}

// Run serves until a signal or an unmount.
func Run(ctx context.Context, config Config, console io.Writer) error {
	ctx, stop := ipc.UntilSignal(ctx)
	defer stop()
	return (&daemon{Config: config}).run(ctx, console)
}

// RunInBackground runs the program again with args, which must lead here once more,
// and returns when that process serves.
func RunInBackground(ctx context.Context, config Config, args []string, console io.Writer) error {
	ctx, stop := ipc.UntilSignal(ctx)
	defer stop()
	parent := parentPipe()
	if parent == nil {
		return startInBackground(ctx, args, console)
	}
	if err := (&daemon{Config: config, parent: parent}).run(ctx, parent); err != nil {
		fmt.Fprintf(parent, "topicfs: %s\n", fault.Explain(err))
		return ExitStatus(1)
	}
	return nil
}

func (d *daemon) run(ctx context.Context, console io.Writer) error {
	// A log that nobody reads any more must not kill the mount.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	d.output = &logOutput{console: console}
	d.log = slog.New(logHandler{out: d.output})
	noteEnd := offerOutcome()
	err := d.keep(ctx)
	if err != nil {
		d.output.detach()
		d.output.print(time.Now(), fault.Explain(err))
	}
	noteEnd(err)
	return err
}

func (d *daemon) keep(ctx context.Context) error {
	k := keeper.Keeper{Program: programPath(), Files: keeper.Files{}, Log: d.log}
	first, err := newSetup(d.Config, d.parent != nil)
	if err != nil {
		return err
	}
	if k.Files[setupName], err = first.save(); err != nil {
		return err
	}
	if err := whileBusy(ctx, d.checkPlaces); err != nil {
		return err
	}
	if d.LogFile != "" {
		// It appends, so that the log can be rotated by copying and truncating.
		if d.output.file, err = os.OpenFile(d.LogFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640); err != nil {
			return fmt.Errorf("--log-file: %w", err)
		}
		k.Files[logName] = int(d.output.file.Fd())
	}
	if d.parent != nil {
		k.Files[consoleName] = int(d.parent.Fd())
		if err := leaveCaller(d.output.file); err != nil {
			return err
		}
	}
	k.Serving = func() {
		delete(k.Files, consoleName)
		d.announce()
	}
	k.Stopping = func() { d.notify(systemd.SdNotifyStopping) }
	return errors.Join(k.Run(ctx), removePIDFile(d.PIDFile))
}

// checkPlaces clears a dead mount, and refuses a mount point that would hide anything.
func (d *daemon) checkPlaces() error {
	if d.Mountpoint == "" {
		return nil
	}
	if _, err := fusefs.ClearDead(d.Mountpoint); err != nil {
		return err
	}
	for _, own := range []struct{ flag, path string }{
		{"--archive", d.Source.Archive}, {"--cache-dir", d.Source.CacheDir}, {"--log-file", d.LogFile}, {"--pid-file", d.PIDFile},
	} {
		if own.path != "" && mountdir.Within(own.path, d.Mountpoint) {
			return fault.Invalid.Errorf("%s %s lies in the mount point", own.flag, own.path).Remedy("put it elsewhere")
		}
	}
	if !d.Source.IsFolder() {
		return mountdir.Check(d.Mountpoint, nil)
	}
	return mountdir.Check(d.Mountpoint, folders.Split(d.Source.Name))
}

// programPath is the path by which this binary was run. Its links stay unresolved, since an
// upgrade may point one elsewhere.
func programPath() string {
	resolved, _ := os.Executable() // without /proc no server starts, and that says so
	typed, err := exec.LookPath(os.Args[0])
	if err == nil {
		typed, err = filepath.Abs(typed)
	}
	if target, _ := filepath.EvalSymlinks(typed); err != nil || target != resolved {
		return resolved
	}
	return typed
}

// whileBusy gives a daemon that was killed a moment ago the time to let go of its
// lock and its mount.
func whileBusy(ctx context.Context, try func() error) error {
	const patience, pause = 3 * time.Second, 20 * time.Millisecond
	for deadline := time.Now().Add(patience); ; time.Sleep(pause) {
		if err := try(); !errors.Is(err, fault.Busy) || time.Now().After(deadline) || ctx.Err() != nil {
			return err
		}
	}
}

// announce tells whoever waits that the daemon is ready.
func (d *daemon) announce() {
	d.notify(fmt.Sprintf("MAINPID=%d\n%s", os.Getpid(), systemd.SdNotifyReady))
	if d.parent != nil || d.LogFile != "" {
		d.output.detach()
	}
	if d.parent != nil {
		_, _ = d.parent.WriteString(readyMark) // the mount goes on even if the parent has gone
		_ = d.parent.Close()
	}
}

// notify does nothing unless systemd has asked to be told.
func (d *daemon) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		d.log.Warn("cannot notify the service manager: " + err.Error())
	}
}

func writePIDFile(name string, pid int) error {
	if name == "" {
		return nil
	}
	if err := os.WriteFile(name, fmt.Appendln(nil, pid), 0o644); err != nil {
		return fmt.Errorf("--pid-file: %w", err)
	}
	return nil
}

// removePIDFile leaves a file that the next daemon has taken over.
func removePIDFile(name string) error {
	if pid, err := readPID(name); err != nil || pid != os.Getpid() {
		return nil
	}
	if err := os.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
