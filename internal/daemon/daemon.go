package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"topicfs/engine"
	"topicfs/fusefs"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/vfs/tree"
)

// daemon runs one Config from start to end.
type daemon struct {
	Config
	parent   *parent // nil in the foreground
	output   *logOutput
	errorLog *tree.ErrorLog
	log      *slog.Logger
}

// Run serves until a signal or an unmount.
func Run(ctx context.Context, config Config, console io.Writer) error {
	ctx, stop := UntilSignal(ctx)
	defer stop()
	return (&daemon{Config: config}).run(ctx, console)
}

// RunInBackground runs the program again with args, which must lead here once more,
// and returns when that process serves.
func RunInBackground(ctx context.Context, config Config, args []string, console io.Writer) error {
	ctx, stop := UntilSignal(ctx)
	defer stop()
	parent := findParent()
	if parent == nil {
		return startInBackground(ctx, args, console)
	}
	if err := (&daemon{Config: config, parent: parent}).run(ctx, parent.pipe); err != nil {
		fmt.Fprintf(parent.pipe, "topicfs: %s\n", fault.Explain(err))
		return ExitStatus(1)
	}
	return nil
}

func (d *daemon) run(ctx context.Context, console io.Writer) error {
	// A log that nobody reads any more must not kill the mount.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	d.output = &logOutput{console: console}
	d.errorLog = tree.NewErrorLog(logHandler{out: d.output})
	d.log = slog.New(d.errorLog)
	noteGoodEnd := offerOutcome()
	if err := d.openAndServe(ctx); err != nil {
		d.output.detach()
		d.output.print(time.Now(), fault.Explain(err))
		return err
	}
	noteGoodEnd()
	return nil
}

func (d *daemon) openAndServe(ctx context.Context) error {
	opts, err := d.Source.Options(d.log)
	if err == nil {
		err = whileBusy(ctx, d.checkPlaces)
	}
	if err == nil && d.LogFile != "" {
		err = d.output.openFile(d.LogFile)
	}
	if err == nil && d.parent != nil {
		err = leaveCaller(d.output.file)
	}
	if err != nil {
		return err
	}
	opts.Metrics = metrics.New()
	var e *engine.Engine
	err = whileBusy(ctx, func() (err error) {
		e, err = engine.Open(ctx, d.Source.Name, opts)
		return err
	})
	if err != nil {
		return err
	}
	err = errors.Join(d.serve(ctx, e, opts), e.Close())
	return errors.Join(err, removePIDFile(d.PIDFile))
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

func (d *daemon) serve(ctx context.Context, e *engine.Engine, opts engine.Options) error {
	scrape := Scraper(ctx, e, opts.Metrics)
	if d.MetricsAddress != "" {
		web, err := serveMetrics(d.MetricsAddress, scrape, d.log)
		if err != nil {
			return err
		}
		defer web.Close()
	}
	if err := os.MkdirAll(d.Mountpoint, 0o755); err != nil {
		return err
	}
	if err := writePIDFile(d.PIDFile); err != nil {
		return err
	}
	t := tree.New(e, tree.Options{
		Settings: opts.Settings, Log: d.log, Errors: d.errorLog, Metrics: scrape, CacheDir: opts.CacheDir, ExactSizes: d.ExactSizes,
	})
	server, err := fusefs.Mount(t, d.Mountpoint, fusefs.Options{
		Source: d.Source.Name, ReadOnly: opts.ReadOnly, AllowOther: d.AllowOther, Extra: d.KernelOptions, Log: d.log, Metrics: opts.Metrics,
	})
	if err != nil {
		return err
	}
	// A goroutine that waits in a system call keeps its processor for a while, and a
	// mount always has some that do. Without spares, runnable ones wait behind them.
	// This follows the mount, which goes by the true number.
	const spareProcessors = 4
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + spareProcessors)
	for _, line := range retentionInForce(ctx, e, opts.Settings) {
		d.log.Info(line)
	}
	d.announce()
	ctx, unmounted := context.WithCancel(ctx)
	go func() {
		server.Wait()
		unmounted()
	}()
	<-ctx.Done()
	d.notify(systemd.SdNotifyStopping)
	return server.Close()
}

// announce tells whoever waits that the daemon is ready.
func (d *daemon) announce() {
	d.notify(fmt.Sprintf("MAINPID=%d\n%s", os.Getpid(), systemd.SdNotifyReady))
	if d.parent != nil || d.LogFile != "" {
		d.output.detach()
	}
	if d.parent != nil {
		d.parent.release()
	}
}

// notify does nothing unless systemd has asked to be told.
func (d *daemon) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		d.log.Warn("cannot notify the service manager: " + err.Error())
	}
}
