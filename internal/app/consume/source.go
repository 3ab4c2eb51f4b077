package consume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree"
)

// Opener returns a source's tree, and what closes it.
type Opener func(ctx context.Context, readOnly bool) (*tree.Tree, io.Closer, error)

// Source is a data folder or a cluster that is consumed with no mount.
type Source struct {
	Open Opener
	// Exclusive says that only one process at a time can have it open for writing.
	Exclusive bool
	Locks     LockFile
}

// How long to wait for a data folder that another process is writing. At the start that is most
// likely a mount, which will not let go. Later, giving up would waste a batch's work.
const firstPatience, laterPatience = 3 * time.Second, 10 * time.Minute

// unmounted is the files of a Source. It has a data folder open only while it reads a batch or
// commits one, so that topicfs append and other workers get their turn. Each open also
// undoes any transaction of a worker that was killed.
type unmounted struct {
	ctx      context.Context
	source   Source
	patience time.Duration

	tree    *tree.Tree // nil while it is closed
	closers []io.Closer
}

func (u *unmounted) openTree() (*tree.Tree, error) {
	for began := time.Now(); u.tree == nil; {
		if u.ctx.Err() != nil {
			u.patience = firstPatience
		}
		// A try itself waits a moment, so this loop does not spin.
		if err := u.tryOpen(); err != nil && (!errors.Is(err, fault.Busy) || time.Since(began) > u.patience) {
			return nil, err
		}
	}
	u.patience = laterPatience
	return u.tree, nil
}

func (u *unmounted) tryOpen() error {
	turn, err := u.source.Locks.takeTurn()
	if err != nil {
		return err
	}
	ctx := u.ctx
	if u.source.Exclusive { // it is opened again for each commit, which a signal must not prevent
		ctx = context.WithoutCancel(ctx)
	}
	opened, closer, err := u.source.Open(ctx, false)
	if err != nil {
		return errors.Join(err, turn.Close())
	}
	u.tree, u.closers = opened, []io.Closer{closer, turn}
	if !u.source.Exclusive {
		u.closers = u.closers[:1]
		return turn.Close()
	}
	return nil
}

func (u *unmounted) pause() error {
	if !u.source.Exclusive {
		return nil
	}
	return u.Close()
}

func (u *unmounted) Close() (err error) {
	for _, closer := range u.closers {
		err = errors.Join(err, closer.Close())
	}
	u.tree, u.closers = nil, nil
	return err
}

func (u *unmounted) resolve(name string) (string, error) {
	_, err := u.identify(name)
	return path.Clean("/" + name)[1:], err
}

func (u *unmounted) identify(name string) (identity, error) {
	t, err := u.openTree()
	if err != nil {
		return identity{}, err
	}
	node, err := t.Walk(context.WithoutCancel(u.ctx), name)
	if err != nil {
		return identity{}, fmt.Errorf("%s: %w", name, err)
	}
	return identity{inode: node.Inode()}, nil
}

func (u *unmounted) open(name string, access int) (file, error) {
	t, err := u.openTree()
	if err != nil {
		return nil, err
	}
	// As on a mount, a signal does not cut a commit short.
	opened, err := t.Open(context.WithoutCancel(u.ctx), name, vfs.OpenMode{Read: access != os.O_WRONLY, Write: access != os.O_RDONLY})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return opened, nil
}

func (u *unmounted) follow(name string) (io.ReadCloser, error) {
	ctx := context.WithoutCancel(u.ctx)
	t, source, err := u.source.Open(ctx, true)
	if err != nil {
		return nil, err
	}
	view, err := t.Open(ctx, name, vfs.OpenMode{Read: true})
	if err != nil {
		return nil, errors.Join(err, source.Close())
	}
	return follower{view, source}, nil
}

// follower is a blocking view with a read-only source of its own.
type follower struct {
	*tree.DirectFile
	source io.Closer
}

func (f follower) Close() error { return errors.Join(f.DirectFile.Close(), f.source.Close()) }

func (u *unmounted) lock(dir string, wait bool) (*os.File, error) {
	return u.source.Locks.lockName(dir, wait)
}
