package fusefs

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/fusefs/internal/caller"
	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/metrics"
	"topicfs/internal/keeper"
	"topicfs/internal/source"
	"topicfs/internal/vfs/tree"
)

// filesystem answers the kernel's requests. Those that it leaves out get ENOSYS.
type filesystem struct {
	fuse.RawFileSystem

	tree       *tree.Tree
	session    *keeper.Session // nil without a keeper
	metrics    *metrics.Metrics
	conn       *kernel.Conn
	helper     helper
	rootAccess engine.Access
	mountFlags uintptr
	// onCluster says that requests wait on the network, and that others change the topics too.
	onCluster bool
	// slowSource says that a request may wait on a cluster, or scan a broker's folder.
	slowSource bool
	// cacheTimeout is how long the kernel may keep what changes only through the mount.
	cacheTimeout time.Duration
	// cachesGrowing says that a view which grows may be read through the page cache.
	cachesGrowing bool
	smallReaders  smallReaders

	nodes      *nodeTable
	handles    handleTable
	barrier    closeBarrier
	syncs      syncQueues
	staleOpens staleOpens
	locks      lockTable
	removals   removals
	misses     misses
	later      laterNodes
	// reopened is the ids of the handles that were taken over, by the request that opened them. It never changes.
	reopened map[uint64]uint64
	closing  atomic.Bool
}

func newFilesystem(t *tree.Tree, session *keeper.Session, rootAccess engine.Access, m *metrics.Metrics) *filesystem {
	f := &filesystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		tree:          t,
		session:       session,
		metrics:       m,
		rootAccess:    rootAccess,
		onCluster:     t.Traits.Remote,
		slowSource:    t.Traits.Remote || t.Traits.CostlySizes,
		cacheTimeout:  time.Hour,
		locks:         lockTable{files: map[lockKey]*lockedFile{}},
		removals:      removals{refused: map[uint32]refusal{}, walking: map[*handle]uint32{}},
		nodes:         newNodeTable(t.Root(), session.State()),
	}
	f.barrier.awaitReleases = func() { f.conn.AwaitReleases() }
	if f.onCluster || t.Traits.ReadOnly {
		f.cacheTimeout = time.Second // others change the source too
	}
	return f
}

func (f *filesystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	out.Bsize, out.Frsize = 4096, 4096
	var disk syscall.Statfs_t
	if folder := f.tree.Traits.Folder; folder != "" && syscall.Statfs(folder, &disk) == nil {
		out.FromStatfsT(&disk)
	}
	out.NameLen = 255
	return fuse.OK
}

// requestContext returns the context of a request. Only with a slow source can it be cancelled,
// so that a change to a data folder is never left half done.
func (f *filesystem) requestContext(cancel <-chan struct{}) context.Context {
	if f.slowSource {
		return f.queryContext(cancel)
	}
	return context.Background()
}

// queryContext is for a request that changes nothing. It can always be cancelled, since with
// any source a view may wait on a schema registry.
func (f *filesystem) queryContext(cancel <-chan struct{}) context.Context {
	if f.onCluster {
		return source.AsOfNow(interruptible(cancel))
	}
	return interruptible(cancel)
}

// interruptible is a context that ends when its request is cancelled. It takes no allocation.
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

// ShouldCancel reports whether a signal tells a request's caller to stop. Any other signal, such as SIGCHLD or Go's SIGURG,
// stays pending, as it would for a file on a disk. Otherwise a program that gets many would start the work over for ever.
func (f *filesystem) ShouldCancel(in *fuse.InHeader, since time.Duration) bool {
	// The kernel makes SIGKILL pending for any signal that is fatal.
	const fatal = 1 << (syscall.SIGKILL - 1)
	const stopping = fatal | 1<<(syscall.SIGHUP-1) | 1<<(syscall.SIGINT-1) | 1<<(syscall.SIGQUIT-1) | 1<<(syscall.SIGTERM-1)
	pending, known := caller.PendingSignals(in.Pid)
	// No program expects EINTR from stat or open in a folder on a disk.
	if kernel.IsQuery(in) && !f.slowSource {
		return pending&fatal != 0
	}
	return pending&stopping != 0 || !known && since > kernel.SignalGrace
}
