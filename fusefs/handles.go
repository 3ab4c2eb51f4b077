package fusefs

import (
	"iter"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/keeper"
	"topicfs/internal/vfs"
)

const (
	maxHandles = 16384
	// spareHandles lie beyond the limit, so that .topicfs/ can still say why it was reached.
	spareHandles = 64
	// A handle's id is its slot in these low bits, and above them a number that is never reused.
	// A RELEASE that is sent again after a crash then cannot hit the slot's next handle.
	slotBits = 16
	slotMask = 1<<slotBits - 1

	// lostHandle answers a request about a handle that a new server could not take over.
	lostHandle = fuse.Status(syscall.ESTALE)
)

// handle is an open file or folder. It is a user of its node.
type handle struct {
	vfs.Handle
	savedHandle
	id      uint64
	node    *node
	synced  bool // opened O_SYNC or O_DSYNC
	records handleRecords

	readMu  sync.Mutex
	listing listing
	claim   budget.Claim // for its listing or its content

	firstRead *firstRead // nil unless a read to the end would let the view be cached

	writeMu  sync.Mutex
	finished bool
	journal  *keeper.Journal
	closedAt time.Time // of the last close that left bytes pending, until the next write

	reported     atomic.Pointer[string] // the last error, which is not reported again
	pendingClose atomic.Pointer[pendingClose]
	outwaited    atomic.Bool // others have waited for its RELEASE in vain
}

func (f *filesystem) newHandle(id uint64, n *node, user uint32) *handle {
	return &handle{
		savedHandle: savedHandle{nodeID: n.id, user: user}, id: id, node: n,
		claim:   budget.Claim{Account: f.tree.ReadersAccount(user)},
		journal: keeper.NewJournal(f.nodes.state.Record(savestate.Append, id)),
	}
}

// handleTable finds a handle without a lock.
type handleTable struct {
	slots [maxHandles + spareHandles]atomic.Pointer[handle]

	mu         sync.Mutex
	free       []uint64
	used       uint64 // slots below this have been handed out at some time
	lastSerial uint64
}

func (t *handleTable) get(id uint64) *handle {
	if id&slotMask >= uint64(len(t.slots)) {
		return nil
	}
	if h := t.slots[id&slotMask].Load(); h != nil && h.id == id {
		return h
	}
	return nil
}

// reserve claims a slot, to be filled by put or given up by remove.
func (t *handleTable) reserve(n *node) (uint64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	open := int(t.used) - len(t.free)
	if open >= len(t.slots) || open >= maxHandles && n.Topic() != nil {
		return 0, fault.OverLimit.Errorf("%d files and folders are open on this mount: %w", open, syscall.ENFILE).
			Remedy("close some; fuser -m lists who has them")
	}
	t.lastSerial++
	if last := len(t.free) - 1; last >= 0 {
		slot := t.free[last]
		t.free = t.free[:last]
		return t.lastSerial<<slotBits | slot, nil
	}
	t.used++
	return t.lastSerial<<slotBits | (t.used - 1), nil
}

// reserveInherited claims the slots of a predecessor's handles, in a table that is still empty.
func (t *handleTable) reserveInherited(ids []uint64) {
	taken := map[uint64]bool{}
	for _, id := range ids {
		taken[id&slotMask], t.used = true, max(t.used, id&slotMask+1)
	}
	for slot := range t.used {
		if !taken[slot] {
			t.free = append(t.free, slot)
		}
	}
}

func (t *handleTable) put(h *handle) { t.slots[h.id&slotMask].Store(h) }

func (t *handleTable) remove(id uint64) {
	t.slots[id&slotMask].Store(nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.free = append(t.free, id&slotMask)
}

func (t *handleTable) all() iter.Seq[*handle] {
	return func(yield func(*handle) bool) {
		for i := range t.slots {
			if h := t.slots[i].Load(); h != nil && !yield(h) {
				return
			}
		}
	}
}
