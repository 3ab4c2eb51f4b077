package fusefs

import (
	"context"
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
	id     uint64
	node   *node
	user   uint32 // who opened it
	flags  uint32 // of the open
	synced bool   // opened O_SYNC or O_DSYNC

	readMu  sync.Mutex
	listing listing
	claim   budget.Claim // for its listing or its content

	firstRead *firstRead // nil unless a read to the end would let the view be cached

	writeMu  sync.Mutex
	finished bool
	author   author
	closedAt time.Time // of the last close that left bytes pending, until the next write

	saved savedHandle

	reported     atomic.Pointer[string] // the last error, which is not reported again
	pendingClose atomic.Pointer[pendingClose]
	outwaited    atomic.Bool // others have waited for its RELEASE in vain
	locked       atomic.Bool // it may hold a flock
}

func (f *filesystem) newHandle(id uint64, n *node, user uint32) *handle {
	h := &handle{id: id, node: n, user: user, claim: budget.Claim{Account: f.tree.ReadersAccount(user)}}
	h.saved.journal = keeper.NewJournal(f.nodes.state.Record(savestate.Append, id))
	return h
}

// write runs a request's call on the handle's Writer, and saves what it leads to. p is the data
// of a WRITE, of which the call is to skip what an earlier server has stored.
func (f *filesystem) write(ctx context.Context, h *handle, in *fuse.InHeader, p []byte, call func(ctx context.Context, skip int) error) error {
	h.writeMu.Lock()
	defer h.writeMu.Unlock()
	if h.finished {
		return errClosing()
	}
	defer f.noteAppend(h.node.Topic())
	defer h.save()
	skip, err := f.beginWrite(h, in, p)
	if err != nil {
		return err
	}
	return call(ctx, skip)
}

// refuseOnce is refuse for a handle, whose errors tend to repeat.
func (f *filesystem) refuseOnce(h *handle, err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	text := err.Error()
	if last := h.reported.Swap(&text); last != nil && *last == text {
		return fuse.Status(errnoOf(err))
	}
	return f.refuse(h.user, h.node.Path(), err)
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
