package fusefs

import (
	"container/list"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
)

// These bound the nodes that are kept for names such as offset/N, of which there is no end.
// Dropping one is safe: the kernel looks such a name up before each use, and again after ESTALE.
const (
	maxEvictableNodes = 1024
	maxEvictableBytes = 32 << 20
	// minEvictableNodes stay whatever their size, so that each lasts from its lookup to its open.
	minEvictableNodes = 16
)

// node is what the kernel knows by an id. While a file's node is in use its bytes
// never shift: if the name comes to mean others, it gets a new node with the same
// inode number, and the old one goes on growing for those who have it open.
type node struct {
	vfs.Node
	id     uint64
	dentry dentry

	opens   atomic.Int32
	size    kernelSize
	access  engine.Access               // as of its making
	cached  atomic.Pointer[cachedPages] // nil until a content has been read through
	sole    soleReader
	shared  sharedByHandles
	unwatch chan struct{} // nil unless it raises inotify events

	lastAsker atomic.Uint32 // the thread that last asked for the size of a file that grows

	shownModified time.Time // of a folder; guarded by folderTimes

	// Guarded by the table.
	content   vfs.Content // nil for a folder; stays as it is while there are users
	lookups   uint64      // the kernel's references
	record    *savestate.Record
	users     int // open handles, and requests under way
	evictable *list.Element
	footprint int  // of its content, as of its last lookup
	expired   bool // it is to be dropped when its last user has gone
}

// dentry is a name in a folder.
type dentry struct {
	parent uint64
	name   string
}

// nodeTable holds the nodes. Reads and writes do not touch it.
type nodeTable struct {
	mu             sync.Mutex
	byID           map[uint64]*node
	byDentry       map[dentry]*node
	evictable      list.List // least recently looked up first
	evictableBytes int
	state          *savestate.State // may be nil
	lastID         uint64

	times folderTimes // has a lock of its own
}

func newNodeTable(root vfs.Folder, state *savestate.State) *nodeTable {
	return &nodeTable{
		byID:     map[uint64]*node{fuse.FUSE_ROOT_ID: {Node: root, id: fuse.FUSE_ROOT_ID, lookups: 1}},
		byDentry: map[dentry]*node{},
		state:    state,
		lastID:   fuse.FUSE_ROOT_ID,
	}
}

// use returns the node with an id, or nil. A call of done must follow.
func (t *nodeTable) use(id uint64) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return used(t.byID[id])
}

// useAt is use for the newest node of a name.
func (t *nodeTable) useAt(at dentry) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return used(t.byDentry[at])
}

func used(n *node) *node {
	if n != nil {
		n.users++
	}
	return n
}

func (t *nodeTable) done(n *node) {
	t.mu.Lock()
	n.users--
	unused := t.collect(n)
	t.mu.Unlock()
	unused.close()
}

// add gives a node its id, and makes the caller its user. If it takes its name, later lookups find it.
func (t *nodeTable) add(n *node, takesName bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID++
	n.id, n.users = t.lastID, 1
	t.byID[n.id] = n
	if takesName {
		t.byDentry[n.dentry] = n
	}
}

// swap gives a node new content if the caller is its only user.
func (t *nodeTable) swap(n *node, content vfs.Content) bool {
	t.mu.Lock()
	old, alone := n.content, n.users == 1
	if alone {
		n.content = content
	}
	t.mu.Unlock()
	if alone {
		old.Close()
	}
	return alone
}

// addLookup counts a reference that a user of the node is about to give the kernel.
func (t *nodeTable) addLookup(n *node) {
	footprint := vfs.Footprint(n.content)
	t.mu.Lock()
	n.lookups++
	n.expired = false
	t.save(n)
	var unused []*node
	if n.isEvictable() {
		t.unlist(n)
		n.evictable, n.footprint = t.evictable.PushBack(n), footprint
		t.evictableBytes += footprint
	}
	for t.evictable.Len() > maxEvictableNodes || t.evictable.Len() > minEvictableNodes && t.evictableBytes > maxEvictableBytes {
		oldest := t.evictable.Front().Value.(*node)
		t.unlist(oldest)
		oldest.expired = true
		unused = append(unused, t.collect(oldest))
	}
	t.mu.Unlock()
	for _, n := range unused {
		n.close()
	}
}

// unlist takes a node off the evictable ones, if it is among them.
func (t *nodeTable) unlist(n *node) {
	if n.evictable != nil {
		t.evictable.Remove(n.evictable)
		n.evictable, t.evictableBytes = nil, t.evictableBytes-n.footprint
	}
}

func (n *node) isEvictable() bool {
	return n.content != nil && n.unwatch == nil && !n.Flags().Cacheable
}

func (t *nodeTable) forget(id, lookups uint64) {
	t.mu.Lock()
	var unused *node
	if n := t.byID[id]; n != nil && id != fuse.FUSE_ROOT_ID {
		n.lookups -= min(lookups, n.lookups)
		t.save(n)
		unused = t.collect(n)
	}
	t.mu.Unlock()
	unused.close()
}

// collect drops and returns a node that nothing needs, for closing outside the lock.
func (t *nodeTable) collect(n *node) *node {
	if n.users > 0 || n.lookups > 0 && !n.expired {
		return nil
	}
	n.record.Remove()
	t.times.forget(n)
	delete(t.byID, n.id)
	if t.byDentry[n.dentry] == n {
		delete(t.byDentry, n.dentry)
	}
	t.unlist(n)
	return n
}

func (n *node) close() {
	if n == nil {
		return
	}
	if n.unwatch != nil {
		close(n.unwatch)
	}
	if n.content != nil {
		n.content.Close()
	}
}

// unname makes the next lookup of a name give a new node.
func (t *nodeTable) unname(at dentry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byDentry, at)
}

// unnameNode is unname, unless the name has gone to a newer node already.
func (t *nodeTable) unnameNode(n *node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byDentry[n.dentry] == n {
		delete(t.byDentry, n.dentry)
	}
}

func (t *nodeTable) isNewest(n *node) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byDentry[n.dentry] == n
}

// all lists the nodes. The caller does not become their user.
func (t *nodeTable) all() []*node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.byID))
}
