package fusefs

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/fusefs/internal/kernel"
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

	nodes      *nodeTable
	handles    handleTable
	barrier    closeBarrier
	retries    retries
	locks      locks
	posixLocks posixLocks
	removals   removals
	misses     misses
	// reopened is the handles that were taken over, by the request that opened them. It never changes.
	reopened map[uint64]*handle
	closing  atomic.Bool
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
	f.barrier.awaitReleases = func() { f.conn.AwaitReleases() }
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
