package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"reflect"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/engine"
	"topicfs/fusefs"
	"topicfs/internal/base/cores"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/ipc"
	"topicfs/internal/base/metrics"
	"topicfs/internal/keeper"
	"topicfs/internal/source"
	"topicfs/internal/vfs/tree"
	"topicfs/internal/vfs/tree/selfdir"
)

// server is the process that opens the source and serves it, until it is stopped or replaced.
type server struct {
	setup
	session  *keeper.Session
	output   *logOutput
	errorLog *selfdir.ErrorLog
	log      *slog.Logger
}

// RunServer reports whether args, the program's own, start a daemon's server. If so it has
// done that work and told the daemon how it went, and the program should exit.
func RunServer(args []string) bool {
	if !keeper.IsServer(args) {
		return false
	}
	ctx, _ := ipc.UntilSignal(context.Background()) // signals stay absorbed until the exit
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	session, err := keeper.Join()
	if err != nil {
		fmt.Fprintln(os.Stderr, "topicfs:", err)
		return true
	}
	s := &server{session: session}
	if s.setup, err = loadSetup(session.Inherited[setupName]); err == nil {
		s.openLog()
		err = s.run(ctx)
	}
	session.End(err)
	return true
}

func (s *server) openLog() {
	s.output = &logOutput{console: os.Stderr}
	if fd, given := s.session.Inherited[consoleName]; given {
		s.output.console = os.NewFile(uintptr(fd), consoleName)
	}
	if fd, given := s.session.Inherited[logName]; given {
		s.output.file = os.NewFile(uintptr(fd), logName)
	}
	if s.session.Succeeds() {
		s.leaveConsole()
	}
	s.errorLog = selfdir.NewErrorLog(logHandler{out: s.output})
	s.log = slog.New(s.errorLog)
}

func (s *server) leaveConsole() {
	if s.Background || s.LogFile != "" {
		if pipe, ok := s.output.detach().(*os.File); ok && pipe != os.Stderr {
			_ = pipe.Close() // nothing is buffered
		}
	}
}

func (s *server) run(ctx context.Context) (err error) {
	before := slices.Clone(s.Files)
	if s.session.Cause == keeper.Reload {
		if err := s.readAgain(); err != nil {
			return err
		}
		if err := s.keepSetup(); err != nil {
			return err
		}
	}
	opts, err := s.Source.optionsFrom(s.Files, s.log)
	if err != nil {
		return err
	}
	opts.Metrics = metrics.New()
	if !opts.ReadOnly { // a reader takes a lock only to see whether a writer has it, and must not keep it
		opts.Disk = keptLocks{session: s.session}
	}
	opts.Metrics.TookOver(s.session.Restarts, s.session.Reloads)
	e, err := s.open(ctx, opts, s.session.Succeeds() && reflect.DeepEqual(before, s.Files))
	if err != nil {
		return err
	}
	return errors.Join(s.serve(ctx, e, opts), e.Close())
}

func (s *server) keepSetup() error {
	fd, err := s.save()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return s.session.Keep(setupName, fd)
}

// reopenCluster opens a cluster with settings that worked for the last server, so it does not wait if the cluster is away.
// A reload still tries to connect for a moment, since a certificate or a password in another file may have changed.
func (s *server) reopenCluster(ctx context.Context, opts engine.Options) (*engine.Engine, error) {
	if s.session.Cause == keeper.Reload {
		const moment = time.Second
		brief, cancel := context.WithTimeout(ctx, moment)
		defer cancel()
		if e, err := engine.Open(brief, s.Source.Name, opts); !errors.Is(err, fault.Timeout) && (err == nil || brief.Err() == nil) {
			return e, err
		}
	}
	opts.ConnectLater = true
	return engine.Open(ctx, s.Source.Name, opts)
}

// open connects to a cluster or a bucket while the old server still serves. It opens a folder only once that server has gone.
func (s *server) open(ctx context.Context, opts engine.Options, sameSettings bool) (e *engine.Engine, err error) {
	open := func() (err error) {
		e, err = engine.Open(ctx, s.Source.Name, opts)
		return err
	}
	switch {
	case !s.Source.IsFolder() && sameSettings:
		e, err = s.reopenCluster(ctx, opts)
	case !s.Source.IsFolder():
		err = open()
	case s.session.Succeeds():
		err = s.Source.CheckExists()
	}
	if err == nil {
		err = s.session.Prepared(func(err error) { fault.Report(s.log, s.place(), err) })
	}
	if err != nil {
		if e != nil {
			err = errors.Join(err, e.Close())
		}
		return nil, err
	}
	s.errorLog.KeepIn(s.session.State())
	if s.session.Cause == keeper.Crash {
		fault.Report(s.log, s.place(), fmt.Errorf("%s, and a new one takes over the open files", s.session.Why))
	}
	if e == nil {
		err = whileBusy(ctx, open)
		return e, err
	}
	// The old server may since have shown later records, which its open files still need.
	if polled, ok := e.Source().(source.Polled); ok && s.session.Cause == keeper.Reload {
		brief, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		polled.CatchUp(brief)
	}
	return e, nil
}

func (s *server) serve(ctx context.Context, e *engine.Engine, opts engine.Options) error {
	scrape := Scraper(ctx, e, opts.Metrics)
	if s.MetricsAddress != "" {
		stop, err := s.serveMetrics(scrape)
		if err != nil {
			return err
		}
		defer stop()
	}
	if !s.session.Succeeds() {
		if err := s.prepareFirst(); err != nil {
			return err
		}
	}
	ctx, unmounted := context.WithCancel(ctx)
	defer unmounted()
	stopClients, err := s.serveClients(e)
	if err != nil {
		return err
	}
	defer stopClients()
	unmount, err := s.mount(e, opts, scrape, unmounted)
	if err != nil {
		return err
	}
	// A goroutine that waits in a system call keeps its processor for a while, and a
	// mount always has some that do. Without spares, runnable ones wait behind them.
	const spareProcessors = 4
	runtime.GOMAXPROCS(cores.Count + spareProcessors)
	if s.session.Cause != keeper.Crash {
		if status, hasArchive := source.ArchiveStatus(e.Source()); hasArchive && !e.Source().Traits().ReadOnly {
			s.log.Info("archive: " + status.Location)
		}
		for _, line := range retentionInForce(ctx, e, opts.Settings) {
			s.log.Info(line)
		}
	}
	s.leaveConsole()
	leave, err := s.session.Serving()
	if err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			s.session.Stopping()
			return unmount()
		case <-leave:
			if s.Source.IsFolder() {
				syncAll(ctx, e)
			}
			if s.session.Leave() {
				if store, ok := e.Source().(source.Store); ok {
					store.HandOver()
				}
				return nil
			}
		}
	}
}

// place is what the daemon's own troubles are logged about.
func (s *server) place() string { return cmp.Or(s.Mountpoint, s.Source.Name) }

// prepareFirst makes the mount point and the pid file, and notes the folder's owner and mode before the mount hides them.
func (s *server) prepareFirst() error {
	s.Root = engine.Access{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Mode: 0o755}
	if s.Mountpoint != "" {
		var beneath unix.Stat_t
		if err := cmp.Or(os.MkdirAll(s.Mountpoint, 0o755), unix.Stat(s.Mountpoint, &beneath)); err != nil {
			return err
		}
		s.Root = engine.Access{UID: beneath.Uid, GID: beneath.Gid, Mode: fs.FileMode(beneath.Mode & 0o1777)}
	}
	return errors.Join(s.keepSetup(), writePIDFile(s.PIDFile, s.session.Keeper))
}

// mount starts the filesystem, if there is to be one, and returns what unmounts it. It calls unmounted when the mount ends.
func (s *server) mount(e *engine.Engine, opts engine.Options, scrape func(io.Writer) error, unmounted func()) (func() error, error) {
	if s.Mountpoint == "" {
		// Only the kernel sends requests again, so there are none to hand on or to settle.
		s.session.OnLeave(func() error { return nil })
		go s.session.Settled()
		return func() error { return nil }, nil
	}
	t := tree.New(e, tree.Options{
		Settings: opts.Settings, Log: s.log, Errors: s.errorLog, Metrics: scrape, ExactSizes: s.ExactSizes,
		SharedEngine: s.Listen != nil, DaemonPID: s.session.Keeper,
	})
	mount, err := fusefs.Mount(t, s.session, s.Mountpoint, fusefs.Options{
		Source: s.Source.Name, ReadOnly: opts.ReadOnly, AllowOther: s.AllowOther, Extra: s.KernelOptions, Log: s.log, Metrics: opts.Metrics,
	})
	if err != nil {
		return nil, err
	}
	go func() {
		mount.Wait()
		unmounted()
	}()
	return mount.Close, nil
}

// syncAll comes before a reload, so that closing the source has little left to sync while callers wait.
// That close reports any failure.
func syncAll(ctx context.Context, e *engine.Engine) {
	names, _ := e.Topics(ctx)
	for _, name := range names {
		if topic, err := e.Topic(ctx, name); err == nil && !topic.Info().Settings.ArchiveSync { // which would wait for the store
			_ = topic.Sync(ctx, engine.AllPartitions)
		}
	}
}
