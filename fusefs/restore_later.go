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

	mu sync.Mutex
	// next is the try that has not begun. Only its failure shows that the cluster is away for a request that comes now.
	next *restoreTry
	// then is what has happened to the nodes meanwhile.
	then []func()
}

type restoreTry struct {
	failed chan struct{}
	err    error
}

func (f *filesystem) restoreLater(saved savedFiles) {
	l := &f.later
	l.ids, l.done, l.next = map[uint64]bool{}, make(chan struct{}), &restoreTry{failed: make(chan struct{})}
	for id := range saved.nodes {
		l.ids[id] = true
	}
	l.pending.Store(true)
	go func() {
		// Until the cluster has answered, a refusal may be about the login and not about a file.
		_ = f.persist(func(ctx context.Context) error {
			if _, err := f.tree.Root().List(ctx); err != nil {
				return fault.Timeout.Errorf("%w", err)
			}
			return nil
		})
		f.finishRestoring(saved)
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, apply := range l.then {
			apply()
		}
		l.then = nil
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
		l.mu.Lock()
		waiting := l.next
		l.next = &restoreTry{failed: make(chan struct{})}
		l.mu.Unlock()
		err := step(f.requestContext(nil))
		// A source is closed when this server makes way for the next, which needs all that was saved.
		if !errors.Is(err, fault.Timeout) && !errors.Is(err, fault.Closed) {
			return err
		}
		waiting.err = err
		close(waiting.failed)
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
		l.then = append(l.then, apply)
	}
	return l.pending.Load()
}

func (f *filesystem) Restoring() bool { return f.later.pending.Load() }

// AwaitRestored also holds back new lookups, since files that are open may hold locks.
func (f *filesystem) AwaitRestored(cancel <-chan struct{}, in *fuse.InHeader, child string, mayFail bool) fuse.Status {
	l := &f.later
	if n := f.nodes.use(in.NodeId); n != nil {
		defer f.nodes.done(n)
		if !l.ids[n.id] && tree.IsAboutMount(tree.Join(n.Path(), child)) {
			return fuse.OK
		}
	}
	l.mu.Lock()
	try := l.next
	l.mu.Unlock()
	failed := try.failed
	if !mayFail {
		failed = nil
	}
	select {
	case <-l.done:
		return fuse.OK
	case <-failed:
		return f.refuse(in.Uid, child, try.err)
	case <-cancel:
	}
	if request := kernel.RequestID(in); kernel.IsResent(in) && !kernel.IsHarmless(in) && f.conn.IsStopped(in) {
		if !l.postpone(in.NodeId, func() { f.settleAbandoned(request) }) {
			return fuse.OK
		}
		return f.refuse(in.Uid, child, fault.Timeout.Errorf("the cluster is away, and may have carried out a call that was under way in a crash"))
	}
	return fuse.EINTR
}
