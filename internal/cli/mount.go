package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v2"

	"topicfs/engine"
	"topicfs/fusefs"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/vfs/tree"
)

func mountCommand() command {
	return command{
		name:    "mount",
		args:    "SOURCE MNT",
		summary: "serve a source's topics as files",
		details: `Mounts SOURCE on the empty folder MNT, making either folder if it is missing, and
prints the retention in force. It serves until a signal or an unmount, and then
wakes blocked readers, flushes and exits. After a crash, run the same command again.`,
		example: `topicfs mount --daemon data mnt
topicfs mount data mnt -X retention.ms=30d -X num.partitions=4
topicfs mount /var/lib/kafka/data mnt
topicfs mount kafka://localhost:9092 mnt -F client.properties`,
		flags: append(sourceFlags(),
			switchFlag("daemon", "serve in the background, and return once the mount is usable"),
			switchFlag("read-only", "take no writes, and clean nothing"),
			switchFlag("allow-other", "let other users in, as far as each topic's owner and mode allow"),
			allowDeleteFlag(),
			switchFlag("exact-sizes", "on a broker's folder or a cluster, make stat read the records rather than estimate"),
			&cli.StringFlag{Name: "pid-file", Usage: "keep the daemon's process id in `FILE`"},
			&cli.StringFlag{Name: "log-file", Usage: "append the log to `FILE`"},
			&cli.StringFlag{Name: "metrics-listen", Usage: "serve Prometheus metrics on `HOST:PORT`, under /metrics"},
			&cli.StringSliceFlag{Name: "kernel-option", Usage: "give the kernel the mount `OPTION` noexec, noatime or nodiratime"},
		),
		run: runMount,
	}
}

// mounter runs one mount from start to end.
type mounter struct {
	source                       source
	mountpoint, pidFile, logFile string
	allowOther, exactSizes       bool
	kernelOptions                []string
	metricsAddress               string

	parent   *parent // nil in the foreground
	output   *logOutput
	errorLog *tree.ErrorLog
	log      *slog.Logger
}

func runMount(c *cli.Context) error {
	ctx, stop := untilSignal(c.Context)
	defer stop()
	// A log that nobody reads any more must not kill the mount.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	m := &mounter{output: &logOutput{console: c.App.ErrWriter}}
	if c.Bool("daemon") {
		if m.parent = findParent(); m.parent == nil {
			return startDaemon(ctx, c)
		}
		m.output.console = m.parent.pipe
	}
	m.errorLog = tree.NewErrorLog(m.output.handler())
	m.log = slog.New(m.errorLog)

	noteGoodEnd := offerOutcome()
	err := m.configure(c)
	if err == nil {
		err = m.run(ctx)
	}
	if err == nil {
		noteGoodEnd()
		return nil
	}
	m.output.detach()
	m.output.print(time.Now(), explain(err))
	if m.parent != nil {
		return exitStatus(report(m.parent.pipe, err))
	}
	return err
}

func (m *mounter) configure(c *cli.Context) error {
	var errs [3]error
	m.mountpoint, errs[0] = absolute(c.Args().Get(1))
	m.pidFile, errs[1] = absolute(c.String("pid-file"))
	m.logFile, errs[2] = absolute(c.String("log-file"))
	err := errors.Join(errs[:]...)
	if err == nil {
		m.source, err = readSource(c, m.log)
	}
	m.allowOther, m.metricsAddress = c.Bool("allow-other"), c.String("metrics-listen")
	m.kernelOptions, m.exactSizes = c.StringSlice("kernel-option"), c.Bool("exact-sizes")
	m.source.options.ReadOnly = c.Bool("read-only")
	m.source.options.Metrics = metrics.New()
	return err
}

func (m *mounter) run(ctx context.Context) error {
	if err := whileBusy(ctx, m.checkPlaces); err != nil {
		return err
	}
	if m.logFile != "" {
		if err := m.output.openFile(m.logFile); err != nil {
			return err
		}
	}
	if m.parent != nil {
		if err := leaveCaller(m.output.file); err != nil {
			return err
		}
	}
	var e *engine.Engine
	err := whileBusy(ctx, func() (err error) {
		e, err = engine.Open(ctx, m.source.name, m.source.options)
		return err
	})
	if err != nil {
		return err
	}
	err = errors.Join(m.serve(ctx, e), e.Close())
	return errors.Join(err, removePIDFile(m.pidFile))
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

func (m *mounter) serve(ctx context.Context, e *engine.Engine) error {
	options := m.source.options
	scrape := scraper(ctx, e, options.Metrics)
	if m.metricsAddress != "" {
		web, err := serveMetrics(m.metricsAddress, scrape, m.log)
		if err != nil {
			return err
		}
		defer web.Close()
	}
	if err := os.MkdirAll(m.mountpoint, 0o755); err != nil {
		return err
	}
	if err := writePIDFile(m.pidFile); err != nil {
		return err
	}
	t := tree.New(e, tree.Options{Settings: options.Settings, Log: m.log, Errors: m.errorLog, Metrics: scrape, CacheDir: options.CacheDir, ExactSizes: m.exactSizes})
	server, err := fusefs.Mount(t, m.mountpoint, fusefs.Options{
		Source: m.source.name, ReadOnly: options.ReadOnly, AllowOther: m.allowOther, Extra: m.kernelOptions,
		Log: m.log, Metrics: options.Metrics,
	})
	if err != nil {
		return err
	}
	// A goroutine that waits in a system call keeps its processor for a while, and a
	// mount always has some that do. Without spares, runnable ones wait behind them.
	// This follows the mount, which goes by the true number.
	const spareProcessors = 4
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + spareProcessors)
	for _, line := range retentionInForce(ctx, e, options.Settings) {
		m.log.Info(line)
	}
	m.notify(fmt.Sprintf("MAINPID=%d\n%s", os.Getpid(), systemd.SdNotifyReady))
	if m.parent != nil || m.logFile != "" {
		m.output.detach()
	}
	if m.parent != nil {
		m.parent.release()
	}

	unmounted := make(chan struct{})
	go func() {
		server.Wait()
		close(unmounted)
	}()
	select {
	case <-ctx.Done():
	case <-unmounted:
	}
	m.notify(systemd.SdNotifyStopping)
	return server.Close()
}

// notify does nothing unless systemd has asked to be told.
func (m *mounter) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		m.log.Warn("cannot notify the service manager: " + err.Error())
	}
}
