package fusefs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/vfs/tree"
)

// filesystem answers the kernel's requests. Those that it leaves out get ENOSYS.
type filesystem struct {
	fuse.RawFileSystem

	tree       *tree.Tree
	metrics    *metrics.Metrics
	conn       *kernel.Conn
	notifier   *notifier
	rootAccess engine.Access
	mountFlags uintptr
	// onCluster says that requests wait on the network, and that others change the topics too.
	onCluster bool
	// cacheTimeout is how long the kernel may keep what changes only through the mount.
	cacheTimeout time.Duration

	nodes    *nodeTable
	handles  handleTable
	barrier  closeBarrier
	retries  retries
	locks    locks
	removals removals
	// reopened is the handles that were taken over, by the request that opened them. It never changes.
	reopened map[uint64]*handle
	closing  atomic.Bool

	missMu   sync.Mutex
	lastMiss string
	missedAt time.Time
}

func newFilesystem(t *tree.Tree, rootAccess engine.Access, m *metrics.Metrics) *filesystem {
	f := &filesystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		tree:          t,
		metrics:       m,
		rootAccess:    rootAccess,
		onCluster:     t.Traits().Folder == "",
		cacheTimeout:  time.Hour,
		nodes:         newNodeTable(t.Root(), t.Takeover().State()),
	}
	if f.onCluster || t.Traits().ReadOnly {
		f.cacheTimeout = time.Second // others change the source too
	}
	return f
}

func (f *filesystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	out.Bsize, out.Frsize = 4096, 4096
	var disk syscall.Statfs_t
	if folder := f.tree.Traits().Folder; folder != "" && syscall.Statfs(folder, &disk) == nil {
		out.FromStatfsT(&disk)
	}
	out.NameLen = 255
	return fuse.OK
}

// refuse reports why a request about path failed, and returns its errno.
func (f *filesystem) refuse(path string, err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	errno := errnoOf(err)
	if !isRoutine(err, errno) {
		f.tree.Report(path, err)
		f.metrics.Refused(errno)
	}
	return fuse.Status(errno)
}

// miss is refuse for a path that leads nowhere. A name that is merely absent is no
// refusal, and nor is one in a deleted topic, which the kernel looks up afresh.
func (f *filesystem) miss(at *node, name string, err error) fuse.Status {
	topic := at.Topic()
	if errors.Is(err, fault.NotFound) && fault.RemedyOf(err) == "" || topic != nil && topic.Info().Deleted {
		return fuse.Status(errnoOf(err))
	}
	// One command may look a path up several times.
	path, now := tree.Join(at.Path(), name), time.Now()
	f.missMu.Lock()
	repeated := path == f.lastMiss && now.Sub(f.missedAt) < time.Second
	if !repeated {
		f.lastMiss, f.missedAt = path, now
	}
	f.missMu.Unlock()
	if repeated {
		return fuse.Status(errnoOf(err))
	}
	return f.refuse(path, err)
}

// requestContext returns the context of a request. A signal ends it only where it may wait
// on a cluster or scan a broker's folder. Programs do not expect EINTR from a file on a disk.
func (f *filesystem) requestContext(cancel <-chan struct{}) context.Context {
	switch {
	case f.onCluster:
		return engine.AsOfNow(interruptible(cancel))
	case f.tree.Traits().CostlySizes:
		return interruptible(cancel)
	}
	return context.Background()
}

// interruptible is a context that ends when the caller gets a signal. It takes no allocation.
type interruptible <-chan struct{}

func (i interruptible) Deadline() (time.Time, bool) { return time.Time{}, false }
func (i interruptible) Done() <-chan struct{}       { return i }
func (i interruptible) Value(any) any               { return nil }

func (i interruptible) Err() error {
	select {
	case <-i:
		return context.Canceled
	default:
		return nil
	}
}
