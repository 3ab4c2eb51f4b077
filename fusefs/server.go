// Package fusefs serves the tree through FUSE. It only translates: what a path
// means is the tree's business.
//
// It uses go-fuse's raw interface, because it must tell read(2) from the page
// cache's reads, and must decide for itself when a name gets a new node.
package fusefs

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/metrics"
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
	fs         *filesystem
	mountpoint string
	device     string        // tells this mount from a later one in the same place
	served     chan struct{} // closed once the kernel has let go
	close      func() error
}

// Mount clears a dead topicfs mount from the mount point, mounts the tree there, and
// returns once it is usable. The root takes the mount point's owner and mode.
func Mount(t *tree.Tree, mountpoint string, opts Options) (*Server, error) {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	if _, err := ClearDead(mountpoint); err != nil {
		return nil, err
	}
	mountpoint, err := canonical(mountpoint)
	if err != nil {
		return nil, err
	}
	var beneath syscall.Stat_t
	if err := syscall.Stat(mountpoint, &beneath); err != nil {
		return nil, &os.PathError{Op: "stat", Path: mountpoint, Err: err}
	}
	flags, options, err := mountFlags(opts)
	if err := errors.Join(err, checkFUSE()); err != nil {
		return nil, err
	}

	fs := newFilesystem(t, &beneath, opts.Metrics)
	if flags&syscall.MS_RDONLY == 0 { // or the kernel would refuse all that it does
		fs.notifier = newNotifier(mountpoint, opts.Log)
	}
	fs.conn, err = kernel.Mount(helperFilter{fs}, mountpoint, kernel.Options{
		Source: cmp.Or(opts.Source, subtype), Subtype: subtype, Flags: flags, Options: options, Log: opts.Log,
		Protocol: fuse.MountOptions{
			MaxBackground: 1024,
			DisableXAttrs: true,
			// A listing must not measure every view that it names.
			DisableReadDirPlus:   true,
			ExtraCapabilities:    fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_DIRECT_IO_ALLOW_MMAP,
			EnableLocks:          true,
			DisabledCapabilities: fuse.CAP_POSIX_LOCKS,
		},
	})
	if err != nil {
		return nil, explainMountError(mountpoint, opts, err)
	}
	s := &Server{fs: fs, mountpoint: mountpoint, served: make(chan struct{})}
	s.close = sync.OnceValue(s.shutDown)
	if entry, err := findMount(mountpoint); err == nil && entry != nil {
		s.device = entry.device
	}
	go func() {
		defer close(s.served)
		fs.conn.Serve()
	}()
	return s, nil
}

// Wait returns when the mount is gone. Close must still be called.
func (s *Server) Wait() { <-s.served }

// Close gives blocked readers their end of file, unmounts even if the mount is
// busy, and stores what open files have pending.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	// Long enough for programs to see their end of file and close.
	const grace = time.Second
	s.fs.hangUp()
	s.fs.notifier.stop()
	entry, err := findMount(s.mountpoint)
	if entry != nil && entry.device == s.device {
		err = kernel.Detach(s.mountpoint)
	}
	select {
	case <-s.served:
		return errors.Join(err, s.fs.finishWriters(true))
	case <-time.After(grace):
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
