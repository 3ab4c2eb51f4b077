package fusefs

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine"
	"topicfs/internal/vfs/tree"
)

// markPatience is how long others wait for a RELEASE that may never come.
const markPatience = 100 * time.Millisecond

// marks lets the very next command see a record that only a close ends. Such a record
// is stored at RELEASE, which the kernel sends after close has returned. So a FLUSH with
// bytes pending marks its handle until the next WRITE or RELEASE, and others who use
// the topic wait for the mark to go.
type marks struct {
	count atomic.Int32 // keeps the lock off the usual path

	mu      sync.Mutex
	byTopic map[*engine.Topic]map[*mark]bool
}

type mark struct {
	handle   *handle
	gone     chan struct{}
	storing  bool      // its RELEASE has come, so it is waited for however long that takes
	deadline time.Time // set by the first to wait after a close
}

func (m *marks) set(h *handle, storing bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := h.mark.Load(); old != nil {
		// Each close earns the whole wait from those who come after it. Others keep their deadline.
		old.storing, old.deadline = storing, time.Time{}
		return
	}
	topic := h.node.Topic()
	if m.byTopic == nil {
		m.byTopic = map[*engine.Topic]map[*mark]bool{}
	}
	if m.byTopic[topic] == nil {
		m.byTopic[topic] = map[*mark]bool{}
	}
	added := &mark{handle: h, gone: make(chan struct{}), storing: storing}
	m.byTopic[topic][added] = true
	h.mark.Store(added)
	m.count.Add(1)
}

func (m *marks) clear(h *handle) {
	if h.mark.Load() == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.remove(h.mark.Load())
}

func (m *marks) remove(k *mark) {
	if k == nil || !k.handle.mark.CompareAndSwap(k, nil) {
		return
	}
	topic := k.handle.node.Topic()
	if delete(m.byTopic[topic], k); len(m.byTopic[topic]) == 0 {
		delete(m.byTopic, topic)
	}
	m.count.Add(-1)
	close(k.gone)
}

// settle waits for the marks that a node's topic has now. In .topicfs/ it waits for all
// of them, so that the next command also sees why a last line was refused.
func (m *marks) settle(ctx context.Context, at tree.Node) error {
	if m.count.Load() == 0 || at.Path() == "" {
		return nil
	}
	for k, deadline := range m.toWaitFor(at.Topic()) {
		if err := m.await(ctx, k, deadline); err != nil {
			return err
		}
	}
	return nil
}

func (m *marks) toWaitFor(only *engine.Topic) map[*mark]time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	deadlines := map[*mark]time.Time{}
	for topic, marked := range m.byTopic {
		if only != nil && only != topic {
			continue
		}
		for k := range marked {
			if k.deadline.IsZero() {
				k.deadline = time.Now().Add(markPatience)
			}
			deadlines[k] = k.deadline
		}
	}
	return deadlines
}

func (m *marks) await(ctx context.Context, k *mark, deadline time.Time) error {
	for timeUp := time.After(time.Until(deadline)); ; {
		select {
		case <-k.gone:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-timeUp:
			if m.giveUp(k, deadline) {
				return nil
			}
		}
	}
}

// giveUp reports whether a wait may end. It removes the mark unless a later close has renewed it.
func (m *marks) giveUp(k *mark, deadline time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !k.storing && k.deadline.Equal(deadline) {
		m.remove(k)
	}
	return !k.storing
}

// settled waits for a node's marks, and only then starts the request's context, so
// that nothing which a cluster said before the wait can answer it.
func (f *filesystem) settled(cancel <-chan struct{}, at tree.Node) (context.Context, error) {
	if f.marks.count.Load() > 0 {
		if err := f.marks.settle(f.patient(cancel), at); err != nil {
			return nil, err
		}
	}
	return f.patient(cancel), nil
}
