// Package fusefs serves the tree through FUSE. It only translates: what a path
// means is the tree's business.
//
// It uses go-fuse's raw interface, because it must tell read(2) from the page
// cache's reads, and must decide for itself when a name gets a new node.
package fusefs

import (
	"cmp"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"syscall"

	"topicfs/engine"
	"topicfs/fusefs/internal/inotify"
	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/mountdir"
	"topicfs/internal/base/savestate"
	"topicfs/internal/keeper"
	"topicfs/internal/vfs/tree"
	"topicfs/internal/vfs/tree/selfdir"
)

// Options says how to mount.
type Options struct {
	// Source is shown as the mount's device.
	Source     string
	ReadOnly   bool
	AllowOther bool
	// Extra is generic mount options, such as noexec and noatime.
	Extra []string
	// Log and Metrics may be nil.
	Log     *slog.Logger
	Metrics *metrics.Metrics
}

// Server is a live mount.
type Server struct {
	savedMount
	record *savestate.Record // of savedMount
	fs     *filesystem
	served chan struct{} // closed once the kernel has let go
	close  func() error
}

// MountEngine mounts an open source on an empty folder, and returns once it is usable.
// The program may go on using e. Close the Server first, and then e.
//
// The files are for other processes. One that uses its own mount can deadlock, and
// then cannot be killed.
func MountEngine(e *engine.Engine, mountpoint string, opts Options) (*Server, error) {
	opened, folder := e.Options(), e.Source().Traits().Folder
	if _, err := ClearDead(mountpoint); err != nil {
		return nil, err
	}
	var folders []string
	if folder != "" { // a cluster has none
		folders = []string{folder}
	}
	if err := mountdir.Check(mountpoint, folders); err != nil {
		return nil, err
	}
	refusals := selfdir.NewErrorLog(cmp.Or(opts.Log, opened.Log).Handler())
	opts.Log = slog.New(refusals)
	opts.Source, opts.ReadOnly = cmp.Or(opts.Source, folder), opts.ReadOnly || opened.ReadOnly
	return Mount(tree.New(e, tree.Options{
		Settings: opened.Settings, Log: opts.Log, Errors: refusals, Now: opened.Now, SharedEngine: true,
	}), nil, mountpoint, opts)
}

// Mount clears a dead topicfs mount from the mount point, mounts the tree there, and
// returns once it is usable. The root takes the mount point's owner and mode.
// It is for topicfs's own daemon, and other programs call MountEngine. session is nil without a keeper.
func Mount(t *tree.Tree, session *keeper.Session, mountpoint string, opts Options) (*Server, error) {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	flags, options, err := mountFlags(opts)
	if err != nil {
		return nil, err
	}
	s := &Server{record: session.State().Record(savestate.Mount, 0), served: make(chan struct{})}
	connect := kernel.Mount
	if session.Succeeds() {
		connect, err = kernel.Resume, s.load(s.record)
	} else {
		s.keepsPages, err = true, s.prepare(mountpoint)
	}
	if err != nil {
		return nil, err
	}
	s.fs = newFilesystem(t, session, s.rootAccess, opts.Metrics)
	s.fs.mountFlags, s.fs.helper.Helper = flags, inotify.NewHelper(s.mountpoint, opts.Log)
	// With a slow source, a view that nobody has open may come back with other bytes.
	s.fs.cachesGrowing = s.keepsPages && !s.fs.slowSource
	s.fs.conn, err = connect(helperFilter{s.fs}, s.mountpoint, kernel.Options{
		Source: cmp.Or(opts.Source, kernel.Subtype), Flags: flags, Options: options, Log: opts.Log, Session: session,
	})
	switch {
	case err != nil && session.Succeeds():
		return nil, err
	case err != nil:
		return nil, explainMountError(s.mountpoint, opts, err)
	case !session.Succeeds():
		s.device, _ = kernel.FindMount(s.mountpoint) // ClearDead has just read the same table
	}
	if session != nil {
		s.takeOver(session)
	}
	s.close = sync.OnceValue(s.shutDown)
	go func() {
		defer close(s.served)
		s.fs.conn.Serve()
	}()
	return s, nil
}

// prepare clears a dead mount away, and notes the folder that lies beneath.
func (s *Server) prepare(mountpoint string) (err error) {
	if _, err := ClearDead(mountpoint); err != nil {
		return err
	}
	if s.mountpoint, err = canonical(mountpoint); err != nil {
		return err
	}
	var beneath syscall.Stat_t
	if err := syscall.Stat(s.mountpoint, &beneath); err != nil {
		return &os.PathError{Op: "stat", Path: s.mountpoint, Err: err}
	}
	s.rootAccess = engine.Access{UID: beneath.Uid, GID: beneath.Gid, Mode: fs.FileMode(beneath.Mode & 0o1777)}
	return checkFUSE()
}

// Wait returns when the mount is gone. Close must still be called.
func (s *Server) Wait() { <-s.served }
