package fusefs

import (
	"iter"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/tree"
)

const (
	maxHandles = 16384
	// spareHandles lie beyond the limit, so that .topicfs/ can still say why it was reached.
	spareHandles = 64
)

// handle is an open file or folder. It is a user of its node.
type handle struct {
	tree.Handle
	id     uint64
	node   *node
	synced bool // opened O_SYNC or O_DSYNC

	readMu  sync.Mutex
	listing []tree.Entry

	writeMu  sync.Mutex
	finished bool
	author   author
	closedAt time.Time // of the last close that left bytes pending, until the next write

	reported     atomic.Pointer[string] // the last error, which is not reported again
	pendingClose atomic.Pointer[pendingClose]
	locked       atomic.Bool // it may hold a flock
}

// write runs a call on the handle's Writer.
func (h *handle) write(call func() error) error {
	h.writeMu.Lock()
	defer h.writeMu.Unlock()
	if h.finished {
		return errClosing()
	}
	return call()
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
	return f.refuse(h.node.Path(), err)
}

// handleTable finds a handle without a lock.
type handleTable struct {
	slots [maxHandles + spareHandles]atomic.Pointer[handle]

	mu   sync.Mutex
	free []uint64
	used uint64 // slots below this have been handed out at some time
}

func (t *handleTable) get(id uint64) *handle {
	if id >= uint64(len(t.slots)) {
		return nil
	}
	return t.slots[id].Load()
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
	if last := len(t.free) - 1; last >= 0 {
		id := t.free[last]
		t.free = t.free[:last]
		return id, nil
	}
	t.used++
	return t.used - 1, nil
}

func (t *handleTable) put(h *handle) { t.slots[h.id].Store(h) }

func (t *handleTable) remove(id uint64) {
	t.slots[id].Store(nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.free = append(t.free, id)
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
