package fusefs

import (
	"sync"
	"time"

	"topicfs/engine"
	"topicfs/internal/vfs"
)

// A folder's mtime follows the appends to its partitions. The kernel needs the attributes of each
// folder in a path, so they stay cached, and a write drops them only when it moves the mtime.

const (
	// mtimeStep is the least that a folder's mtime moves, so that a busy writer seldom has to drop the cached one.
	mtimeStep = 100 * time.Millisecond
	// folderTimeout is how long the server caches an mtime, and then how long the kernel does.
	// Appends that do not come through the mount show only after that.
	folderTimeout = 500 * time.Millisecond
)

// folderTimes knows the folders whose mtime the kernel may have cached.
type folderTimes struct {
	mu     sync.Mutex
	cached map[*engine.Topic]map[*node]*cachedTime
}

// cachedTime says how long a folder's mtime holds, unless a write voids it first.
type cachedTime struct {
	until time.Time // zero while it is being found
}

// of returns the mtime to give the kernel for a folder in a topic. Finding it may visit every partition,
// so it is kept for a while. That matters with --listen, where each open looks its topic up anew.
func (t *folderTimes) of(n *node, folder vfs.Folder) time.Time {
	t.mu.Lock()
	if last := t.cached[n.Topic()][n]; last != nil && time.Now().Before(last.until) {
		defer t.mu.Unlock()
		return n.shownModified
	}
	if t.cached == nil {
		t.cached = map[*engine.Topic]map[*node]*cachedTime{}
	}
	if t.cached[n.Topic()] == nil {
		t.cached[n.Topic()] = map[*node]*cachedTime{}
	}
	next := &cachedTime{}
	t.cached[n.Topic()][n] = next // first, so that a write from now on voids the reply
	t.mu.Unlock()

	modified := folder.Modified()
	t.mu.Lock()
	defer t.mu.Unlock()
	if modified.Sub(n.shownModified) >= mtimeStep {
		n.shownModified = modified
	}
	next.until = time.Now().Add(folderTimeout)
	return n.shownModified
}

func (t *folderTimes) forget(n *node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remove(n)
}

func (t *folderTimes) remove(n *node) {
	delete(t.cached[n.Topic()], n)
	if len(t.cached[n.Topic()]) == 0 {
		delete(t.cached, n.Topic())
	}
}

// takeOutdated returns the folders whose mtime an append to a topic may just have moved.
func (t *folderTimes) takeOutdated(topic *engine.Topic) (ids []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for n := range t.cached[topic] {
		if time.Since(n.shownModified) >= mtimeStep {
			ids = append(ids, n.id)
			t.remove(n)
		}
	}
	return ids
}

// noteAppend comes before the reply to a request that may have stored records. If the kernel learnt of the
// new mtime only later, a program such as tar would see a folder change that nobody was writing to.
func (f *filesystem) noteAppend(topic *engine.Topic) {
	for _, id := range f.nodes.times.takeOutdated(topic) {
		f.conn.DropAttributes(id)
	}
}
