package fusefs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree"
)

// retryPause lies between two tries to reach a cluster.
const retryPause = 250 * time.Millisecond

// laterNodes is the nodes that only a cluster can give again. The cluster may be away, so they are
// restored in the background, and the requests that need them wait.
type laterNodes struct {
	pending atomic.Bool
	ids     map[uint64]bool // never changes
	done    chan struct{}
	failure atomic.Pointer[restoreFailure] // the latest

	mu sync.Mutex
	// postponed is what must be done to the nodes once they are there.
	postponed []func()
	// nodes is kept so that unfinished bytes can be set aside if the mount ends first.
	nodes []*inheritedNode
}

// restoreFailure is a try that could not reach the cluster.
type restoreFailure struct {
	began time.Time
	err   error
}

func (f *filesystem) restoreLater(nodes []*inheritedNode) {
	l := &f.later
	l.nodes, l.ids, l.done = nodes, map[uint64]bool{}, make(chan struct{})
	for _, n := range nodes {
		l.ids[n.id] = true
	}
	l.pending.Store(true)
	go func() {
		// First wait for any answer from the cluster. Until then an error may come from the login, and is no reason to give a file up.
		_ = f.persist(func(ctx context.Context) error {
			if _, err := f.tree.Root().List(ctx); err != nil {
				return fault.Timeout.Errorf("%w", err)
			}
			return nil
		})
		f.finishRestoring(nodes)
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, apply := range l.postponed {
			apply()
		}
		l.postponed, l.nodes = nil, nil
		l.pending.Store(false)
		close(l.done)
	}()
}

// persist repeats a step of the restoring for as long as a cluster is away.
func (f *filesystem) persist(step func(context.Context) error) error {
	l := &f.later
	if !l.pending.Load() {
		return step(context.Background())
	}
	for ; ; time.Sleep(retryPause) {
		began := time.Now()
		err := step(f.requestContext(nil))
		// fault.Closed means that this server is making way for the next. Giving up then would remove records which that one needs.
		if !errors.Is(err, fault.Timeout) && !errors.Is(err, fault.Closed) {
			return err
		}
		l.failure.Store(&restoreFailure{began, err})
	}
}

// postpone reports whether a node has yet to be restored, and if so has apply called right after that.
func (l *laterNodes) postpone(id uint64, apply func()) bool {
	if !l.pending.Load() || !l.ids[id] {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending.Load() {
		l.postponed = append(l.postponed, apply)
	}
	return l.pending.Load()
}

// await gives the restoring some time to end.
func (l *laterNodes) await(timeout time.Duration) {
	if l.pending.Load() {
		select {
		case <-l.done:
		case <-time.After(timeout):
		}
	}
}

// dropUnrestored sets aside the unfinished bytes of the handles that have yet to be restored.
func (f *filesystem) dropUnrestored() (err error) {
	f.later.mu.Lock()
	defer f.later.mu.Unlock()
	for _, n := range f.later.nodes {
		for _, h := range n.handles {
			if h.hasUnfinishedBytes() && f.handles.get(h.id) == nil {
				err = errors.Join(err, f.tree.DropUnrestored(n.path, h.data))
			}
		}
	}
	return err
}

func (f *filesystem) Restoring() bool { return f.later.pending.Load() }

// AwaitRestored holds back every request about a topic, even a new lookup, since the handles to be restored may hold locks.
func (f *filesystem) AwaitRestored(cancel <-chan struct{}, in *fuse.InHeader, child string, mayFail bool) fuse.Status {
	l := &f.later
	if n := f.nodes.use(in.NodeId); n != nil {
		defer f.nodes.done(n)
		if !l.ids[n.id] && tree.IsAboutMount(vfs.Join(n.Path(), child)) {
			return fuse.OK
		}
	}
	came, again := time.Now(), time.Tick(retryPause/5)
	for cancelled := false; !cancelled; {
		select {
		case <-l.done:
			return fuse.OK
		case <-again:
			// Only a try that began after the request has given the cluster the whole timeout.
			if failure := l.failure.Load(); mayFail && failure != nil && failure.began.After(came) {
				return f.refuse(in.Uid, child, failure.err)
			}
		case <-cancel:
			cancelled = true
		}
	}
	// A resent change may have been carried out, so it must not end with EINTR, after which its caller would repeat it.
	if request := kernel.RequestID(in); kernel.IsResent(in) && !kernel.IsRestartable(in) && f.conn.IsStopped(in) {
		if !l.postpone(in.NodeId, func() { f.settleAbandoned(request) }) {
			return fuse.OK
		}
		return f.refuse(in.Uid, child, fault.Timeout.Errorf("the cluster is away, and may have carried out a call that was under way in a crash"))
	}
	return fuse.EINTR
}
