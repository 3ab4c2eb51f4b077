package fusefs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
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

	mu      sync.Mutex
	failure *restoreFailure // the next one
	// then is what has happened to the nodes meanwhile.
	then []func()
	// unfinished is what their writers hold, by handle, in case the mount ends first.
	unfinished map[uint64]unfinishedWrite
}

type unfinishedWrite struct {
	path  string
	bytes []byte
}

// restoreFailure is a try that has found the cluster away. Its other fields are set before known is closed.
type restoreFailure struct {
	known chan struct{}
	began time.Time
	err   error
	next  *restoreFailure
}

func (f *filesystem) restoreLater(saved savedFiles) {
	l := &f.later
	l.ids, l.done, l.failure = map[uint64]bool{}, make(chan struct{}), &restoreFailure{known: make(chan struct{})}
	l.unfinished = map[uint64]unfinishedWrite{}
	for id, node := range saved.nodes {
		l.ids[id] = true
		for handle, record := range saved.handles[id] {
			if fields, data := record.Load(); len(data) > 0 && decodeHandle(fields).flags&syscall.O_ACCMODE != syscall.O_RDONLY {
				fields, _ = node.Load()
				l.unfinished[handle] = unfinishedWrite{decodeNode(fields).path, data}
			}
		}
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
		l.then, l.unfinished = nil, nil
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
		// A source is closed when this server makes way for the next, which needs all that was saved.
		if !errors.Is(err, fault.Timeout) && !errors.Is(err, fault.Closed) {
			return err
		}
		l.mu.Lock()
		failure := l.failure
		l.failure = &restoreFailure{known: make(chan struct{})}
		failure.began, failure.err, failure.next = began, err, l.failure
		l.mu.Unlock()
		close(failure.known)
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

// await gives the restoring some time to end.
func (l *laterNodes) await(timeout time.Duration) {
	if l.pending.Load() {
		select {
		case <-l.done:
		case <-time.After(timeout):
		}
	}
}

// dropUnrestored sets aside what the writers hold whose handles have yet to be restored.
func (f *filesystem) dropUnrestored() (err error) {
	f.later.mu.Lock()
	defer f.later.mu.Unlock()
	for handle, write := range f.later.unfinished {
		if f.handles.get(handle) == nil {
			err = errors.Join(err, f.tree.DropUnrestored(write.path, write.bytes))
		}
	}
	return err
}

func (f *filesystem) Restoring() bool { return f.later.pending.Load() }

// AwaitRestored also holds back new lookups, since files that are open may hold locks.
func (f *filesystem) AwaitRestored(cancel <-chan struct{}, in *fuse.InHeader, child string, mayFail bool) fuse.Status {
	l := &f.later
	if n := f.nodes.use(in.NodeId); n != nil {
		defer f.nodes.done(n)
		if !l.ids[n.id] && tree.IsAboutMount(vfs.Join(n.Path(), child)) {
			return fuse.OK
		}
	}
	l.mu.Lock()
	failure, came := l.failure, time.Now()
	l.mu.Unlock()
	for cancelled := false; !cancelled; {
		select {
		case <-l.done:
			return fuse.OK
		case <-failure.known:
			// Only a try that began after the request has given the cluster the whole timeout.
			if mayFail && failure.began.After(came) {
				return f.refuse(in.Uid, child, failure.err)
			}
			failure = failure.next
		case <-cancel:
			cancelled = true
		}
	}
	if request := kernel.RequestID(in); kernel.IsResent(in) && !kernel.IsRestartable(in) && f.conn.IsStopped(in) {
		if !l.postpone(in.NodeId, func() { f.settleAbandoned(request) }) {
			return fuse.OK
		}
		return f.refuse(in.Uid, child, fault.Timeout.Errorf("the cluster is away, and may have carried out a call that was under way in a crash"))
	}
	return fuse.EINTR
}
