package fusefs

import (
	"bytes"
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

	firstRead *firstRead   // nil unless a read to the end would let the view be cached
	growing   *growingRead // nil unless its view grows, and could be cached

	writeMu  sync.Mutex
	finished bool
	journal  *keeper.Journal // nil without a keeper
	closedAt time.Time       // of the last close that left bytes pending, until the next write

	reported     atomic.Pointer[string] // the last error, which is not reported again
	pendingClose atomic.Pointer[pendingClose]
	outwaited    atomic.Bool // others have waited for its RELEASE in vain
}

func (f *filesystem) newHandle(id uint64, n *node, saved savedHandle) *handle {
	record := func(kind savestate.Kind) *savestate.Record { return f.nodes.state.Record(kind, id) }
	records := handleRecords{
		handle: record(savestate.Handle), journal: record(savestate.Append), place: record(savestate.Reader),
		flock: record(savestate.Lock), posixLocks: record(savestate.PosixLocks),
	}
	return &handle{
		savedHandle: saved, id: id, node: n, records: records,
		synced:  saved.flags&syscall.O_DSYNC != 0 || f.mountFlags&syscall.MS_SYNCHRONOUS != 0,
		claim:   budget.Claim{Account: f.tree.ReadersAccount(saved.user)},
		journal: keeper.NewJournal(records.journal),
	}
}

// handleTable finds a handle without a lock.
type handleTable struct {
	slots [maxHandles + spareHandles]atomic.Pointer[handle]

	mu         sync.Mutex
	taken      [maxHandles + spareHandles]byte // 1 for a slot that is reserved; bytes, since those are quick to search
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
	slot := bytes.IndexByte(t.taken[:], 0)
	if slot < 0 || slot >= maxHandles && n.Topic() != nil {
		open := bytes.Count(t.taken[:], []byte{1})
		return 0, fault.OverLimit.Errorf("%d files and folders are open on this mount: %w", open, syscall.ENFILE).
			Remedy("close some; fuser -m lists who has them")
	}
	t.taken[slot] = 1
	t.lastSerial++
	return t.lastSerial<<slotBits | uint64(slot), nil
}

func (t *handleTable) put(h *handle) { t.slots[h.id&slotMask].Store(h) }

func (t *handleTable) remove(id uint64) {
	t.slots[id&slotMask].Store(nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.taken[id&slotMask] = 0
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

// sharedByHandles is what a node has from its first open until its last release.
type sharedByHandles struct {
	mu      sync.Mutex
	handles int
	content *savestate.Record
	// backingID, unless 0, lets the kernel read a segment file for itself. The kernel demands
	// that all handles of a node name the same backing file, or that none does.
	backingID int32
}

// addHandle follows an open that has succeeded. It saves the handle before others can find it.
func (f *filesystem) addHandle(h *handle) {
	f.addToNode(h)
	h.SavePlaceTo(h.records.place)
	h.save()
	f.handles.put(h)
}

func (f *filesystem) addToNode(h *handle) {
	shared := &h.node.shared
	shared.mu.Lock()
	defer shared.mu.Unlock()
	shared.handles++
	if disk, ok := h.Reader.(vfs.DiskReader); ok && shared.handles == 1 {
		shared.backingID = f.conn.AddBacking(disk.File)
	}
	h.backingID = shared.backingID
	if shared.content == nil {
		shared.content = f.nodes.state.Record(savestate.Content, h.node.id)
	}
	vfs.SaveContent(h.node.content, shared.content)
}

func (f *filesystem) removeFromNode(h *handle) {
	shared := &h.node.shared
	shared.mu.Lock()
	defer shared.mu.Unlock()
	shared.handles--
	if shared.handles > 0 {
		return
	}
	vfs.SaveContent(h.node.content, nil)
	shared.content.Remove()
	if shared.backingID != 0 {
		f.conn.RemoveBacking(shared.backingID)
		shared.backingID = 0
	}
}
