// Package fusefs serves the tree through FUSE. It only translates: what a path
// means is the tree's business.
//
// It uses go-fuse's raw interface, because it must tell read(2) from the page
// cache's reads, and must decide for itself when a name gets a new node.
package fusefs

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/savestate"
	"topicfs/internal/keeper"
	"topicfs/internal/vfs/tree"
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
	fs     *filesystem
	served chan struct{} // closed once the kernel has let go
	close  func() error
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
	s := &Server{served: make(chan struct{})}
	connect := kernel.Mount
	if s.record = session.State().Record(savestate.Mount, 0); session.Succeeds() {
		connect, err = kernel.Resume, s.load()
	} else {
		err = s.prepare(mountpoint)
	}
	if err != nil {
		return nil, err
	}
	s.fs = newFilesystem(t, session, s.rootAccess, opts.Metrics)
	s.fs.mountFlags, s.fs.notifier = flags, newNotifier(s.mountpoint, opts.Log)
	s.fs.conn, err = connect(helperFilter{s.fs}, s.mountpoint, kernel.Options{
		Source: cmp.Or(opts.Source, subtype), Subtype: subtype, Flags: flags, Options: options, Log: opts.Log, Session: session,
		Protocol: fuse.MountOptions{
			MaxBackground: 1024,
			DisableXAttrs: true,
			// A listing must not measure every view that it names.
			DisableReadDirPlus: true,
			ExtraCapabilities:  fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_DIRECT_IO_ALLOW_MMAP,
			EnableLocks:        true,
		},
	})
	switch {
	case err != nil && session.Succeeds():
		return nil, err
	case err != nil:
		return nil, explainMountError(s.mountpoint, opts, err)
	case !session.Succeeds():
		if entry, err := findMount(s.mountpoint); err == nil && entry != nil {
			s.device = entry.device
		}
	}
	if session != nil {
		if err := s.takeOver(session); err != nil {
			return nil, err
		}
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

// Close gives blocked readers their end of file, unmounts even if the mount is
// busy, and sets aside the unfinished lines of files that are still open.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	s.fs.later.await(releaseTime)
	s.fs.hangUp()
	s.fs.notifier.stop()
	entry, err := findMount(s.mountpoint)
	if entry != nil && entry.device == s.device {
		err = kernel.Detach(s.mountpoint)
	}
	// Long enough for followers to see their end of file and close, and for a RELEASE to come.
	grace := time.After(releaseTime)
	for again := time.Tick(time.Millisecond); ; {
		select {
		case <-s.served:
			return errors.Join(err, s.fs.finishWriters(true))
		case <-again:
			if s.fs.expectsCloses() {
				continue
			}
		case <-grace:
		}
		return errors.Join(err, s.fs.finishWriters(false))
	}
}

// canonical resolves a path as the kernel lists it, even where a dead mount cannot be entered.
func canonical(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	path = filepath.Join(parent, filepath.Base(path))
	for range 40 {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		if parent, err = filepath.EvalSymlinks(filepath.Dir(filepath.Clean(target))); err != nil {
			return "", err
		}
		path = filepath.Join(parent, filepath.Base(target))
	}
	return path, nil
}
