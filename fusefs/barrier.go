package fusefs

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine"
	"topicfs/internal/vfs"
)

// maxReleaseWait is how long others wait for a RELEASE that may never come.
const maxReleaseWait = 100 * time.Millisecond

// closeBarrier lets the very next command see a record that only a close ends. Such a record
// is stored at RELEASE, which the kernel sends after close has returned. So a FLUSH with
// bytes pending counts as a pending close until the handle's next WRITE or its RELEASE,
// and others who use the topic wait for that.
//
// Each child that exits closes its copy of a descriptor, so a script's FLUSHes could keep others waiting
// without end. Once a wait for a handle has ended without its RELEASE, others therefore wait only if the
// kernel has sent that already. It does so before the last close returns, unless another thread or a new
// child still has the file just then.
type closeBarrier struct {
	// awaitReleases returns once releasing has been called for each RELEASE that was sent before the caller's request.
	awaitReleases func()

	count atomic.Int32 // keeps the lock off the usual path

	mu      sync.Mutex
	byTopic map[*engine.Topic]map[*pendingClose]bool
}

type pendingClose struct {
	handle   *handle
	gone     chan struct{}
	storing  bool      // its RELEASE has come, so it is waited for however long that takes
	deadline time.Time // set by the first to wait after a close
	awaited  bool
}

// set notes a close with bytes pending. storing says that it is the RELEASE.
func (b *closeBarrier) set(h *handle, storing bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if old := h.pendingClose.Load(); old != nil {
		// This close may be the last one, so whoever comes after it must get a full wait.
		// Those who are waiting already keep their own deadline.
		old.storing, old.deadline = old.storing || storing, time.Time{}
		return
	}
	topic := h.node.Topic()
	if b.byTopic == nil {
		b.byTopic = map[*engine.Topic]map[*pendingClose]bool{}
	}
	if b.byTopic[topic] == nil {
		b.byTopic[topic] = map[*pendingClose]bool{}
	}
	added := &pendingClose{handle: h, gone: make(chan struct{}), storing: storing}
	b.byTopic[topic][added] = true
	h.pendingClose.Store(added)
	b.count.Add(1)
}

// clear ends a handle's pending close, since its bytes are stored or it is in use again.
func (b *closeBarrier) clear(h *handle) {
	if h.pendingClose.Load() == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c, topic := h.pendingClose.Swap(nil), h.node.Topic()
	if c == nil {
		return
	}
	if c.awaited {
		h.outwaited.Store(true)
	}
	delete(b.byTopic[topic], c)
	if len(b.byTopic[topic]) == 0 {
		delete(b.byTopic, topic)
	}
	b.count.Add(-1)
	close(c.gone)
}

// releasing says that a handle's RELEASE has come.
func (b *closeBarrier) releasing(h *handle) {
	if h.pendingClose.Load() == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if c := h.pendingClose.Load(); c != nil {
		c.storing = true
	}
}

func (f *filesystem) Releasing(id uint64) {
	if h := f.handles.get(id); h != nil {
		f.barrier.releasing(h)
	}
}

// wait waits for the closes that are pending in a node's topic. In .topicfs/ it waits for all
// of them, so that the next command also sees why a last line was refused.
func (b *closeBarrier) wait(ctx context.Context, at vfs.Node) error {
	if b.count.Load() == 0 || at.Path() == "" {
		return nil
	}
	topics := at.Merged()
	if topics == nil && at.Topic() != nil {
		topics = []*engine.Topic{at.Topic()}
	}
	deadlines, doubtful := b.toWaitFor(topics)
	if doubtful {
		b.awaitReleases()
		deadlines, _ = b.toWaitFor(topics)
	}
	for c, deadline := range deadlines {
		if err := b.await(ctx, c, deadline); err != nil {
			return err
		}
	}
	return nil
}

// toWaitFor returns the pending closes of some topics, or with nil of all. It leaves out those of handles
// that were once waited for in vain, unless their RELEASE has come. doubtful says that it has left some out.
func (b *closeBarrier) toWaitFor(only []*engine.Topic) (deadlines map[*pendingClose]time.Time, doubtful bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	deadlines = map[*pendingClose]time.Time{}
	for topic, pending := range b.byTopic {
		if only != nil && !slices.Contains(only, topic) {
			continue
		}
		for c := range pending {
			if !c.storing && c.handle.outwaited.Load() {
				doubtful = true
				continue
			}
			c.awaited = true
			if c.deadline.IsZero() {
				c.deadline = time.Now().Add(maxReleaseWait)
			}
			deadlines[c] = c.deadline
		}
	}
	return deadlines, doubtful
}

func (b *closeBarrier) await(ctx context.Context, c *pendingClose, deadline time.Time) error {
	for timeUp := time.After(time.Until(deadline)); ; {
		select {
		case <-c.gone:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-timeUp:
			b.awaitReleases()
			if b.giveUp(c) {
				return nil
			}
		}
	}
}

// giveUp reports whether a wait that has run out may end.
func (b *closeBarrier) giveUp(c *pendingClose) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	c.handle.outwaited.Store(true)
	return !c.storing
}

// afterCloses waits at the close barrier, and only then starts the request's context, so that
// the request is not answered from what a cluster said before those lines were stored.
func (f *filesystem) afterCloses(cancel <-chan struct{}, at vfs.Node) (context.Context, error) {
	if f.barrier.count.Load() > 0 {
		if err := f.barrier.wait(f.requestContext(cancel), at); err != nil {
			return nil, err
		}
	}
	return f.requestContext(cancel), nil
}
