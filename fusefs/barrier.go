package fusefs

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine"
	"topicfs/internal/vfs/tree"
)

// maxReleaseWait is how long others wait for a RELEASE that may never come.
const maxReleaseWait = 100 * time.Millisecond

// closeBarrier lets the very next command see a record that only a close ends. Such a record
// is stored at RELEASE, which the kernel sends after close has returned. So a FLUSH with
// bytes pending counts as a pending close until the handle's next WRITE or its RELEASE,
// and others who use the topic wait for that.
type closeBarrier struct {
	count atomic.Int32 // keeps the lock off the usual path

	mu      sync.Mutex
	byTopic map[*engine.Topic]map[*pendingClose]bool
}

type pendingClose struct {
	handle   *handle
	gone     chan struct{}
	storing  bool      // its RELEASE has come, so it is waited for however long that takes
	deadline time.Time // set by the first to wait after a close
}

func (b *closeBarrier) set(h *handle, storing bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if old := h.pendingClose.Load(); old != nil {
		// This close may be the last one, so whoever comes after it must get a full wait.
		// Those who are waiting already keep their own deadline.
		old.storing, old.deadline = storing, time.Time{}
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

func (b *closeBarrier) clear(h *handle) {
	if h.pendingClose.Load() == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.remove(h.pendingClose.Load())
}

func (b *closeBarrier) remove(c *pendingClose) {
	if c == nil || !c.handle.pendingClose.CompareAndSwap(c, nil) {
		return
	}
	topic := c.handle.node.Topic()
	if delete(b.byTopic[topic], c); len(b.byTopic[topic]) == 0 {
		delete(b.byTopic, topic)
	}
	b.count.Add(-1)
	close(c.gone)
}

// wait waits for the closes that are pending in a node's topic. In .topicfs/ it waits for all
// of them, so that the next command also sees why a last line was refused.
func (b *closeBarrier) wait(ctx context.Context, at tree.Node) error {
	if b.count.Load() == 0 || at.Path() == "" {
		return nil
	}
	for c, deadline := range b.toWaitFor(at.Topic()) {
		if err := b.await(ctx, c, deadline); err != nil {
			return err
		}
	}
	return nil
}

func (b *closeBarrier) toWaitFor(only *engine.Topic) map[*pendingClose]time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	deadlines := map[*pendingClose]time.Time{}
	for topic, pending := range b.byTopic {
		if only != nil && only != topic {
			continue
		}
		for c := range pending {
			if c.deadline.IsZero() {
				c.deadline = time.Now().Add(maxReleaseWait)
			}
			deadlines[c] = c.deadline
		}
	}
	return deadlines
}

func (b *closeBarrier) await(ctx context.Context, c *pendingClose, deadline time.Time) error {
	for timeUp := time.After(time.Until(deadline)); ; {
		select {
		case <-c.gone:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-timeUp:
			if b.giveUp(c, deadline) {
				return nil
			}
		}
	}
}

// giveUp reports whether a wait may end. It removes the pending close unless a later close has renewed it.
func (b *closeBarrier) giveUp(c *pendingClose, deadline time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !c.storing && c.deadline.Equal(deadline) {
		b.remove(c)
	}
	return !c.storing
}

// afterCloses waits at the close barrier, and only then starts the request's context, so
// that nothing which a cluster said before the wait can answer it.
func (f *filesystem) afterCloses(cancel <-chan struct{}, at tree.Node) (context.Context, error) {
	if f.barrier.count.Load() > 0 {
		if err := f.barrier.wait(f.requestContext(cancel), at); err != nil {
			return nil, err
		}
	}
	return f.requestContext(cancel), nil
}
