package fusefs

import (
	"context"
	"os"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/vfs"
)

// Each read(2) of a view is a request, which costs a program with a small buffer many times
// what the bytes do. A view that can no longer change is therefore left to the kernel's page
// cache, once somebody has read it through. The first read stays direct, since that is faster
// with a large buffer, and gives every record up to a damaged one where the cache fails whole pages.

const (
	// maxCachedBytes has room for a full segment. A larger view would only push others out of memory.
	maxCachedBytes = 2 << 30
	// storeBytes is a multiple of any page size. A first reader that asks for less at a time hands its
	// bytes to the cache in such pieces, which costs it little more and makes the very next read fast.
	storeBytes = 128 << 10
)

// firstRead is a handle's progress through a view that is not cached yet.
type firstRead struct {
	mu         sync.Mutex
	next, size int64  // next is -1 once the handle has skipped or finished
	unstored   []byte // nil unless it is storing
}

// cacheFlags returns the open flags that say whether a handle reads through the page cache.
func (h *handle) cacheFlags(ctx context.Context) uint32 {
	n := h.node
	if _, isView := h.Reader.(vfs.Ender); !isView || !n.size.isFinal() {
		return fuse.FOPEN_DIRECT_IO
	}
	if cached := n.cached.Load(); cached != nil && *cached == n.content {
		return fuse.FOPEN_KEEP_CACHE
	}
	// Without FOPEN_KEEP_CACHE the kernel drops the pages of any earlier content.
	if stat, err := n.content.Stat(ctx); err == nil && stat.Final && stat.Size <= maxCachedBytes {
		h.firstRead = &firstRead{size: stat.Size}
	}
	return fuse.FOPEN_DIRECT_IO
}

// noteRead follows a read(2) that gave some text. It waits for reads into the page cache, so readMu must be free.
func (f *filesystem) noteRead(h *handle, in *fuse.ReadIn, text ...[]byte) {
	r, n := h.firstRead, h.node
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if int64(in.Offset) != r.next {
		r.next, r.unstored = -1, nil
		return
	}
	if r.next == 0 && in.Size < storeBytes && r.size > storeBytes {
		r.unstored = make([]byte, 0, storeBytes)
	}
	for _, piece := range text {
		r.advance(piece, func(position int64, pages []byte) { f.conn.Store(n.id, position, pages) })
	}
	if r.next == r.size {
		r.next, r.unstored = -1, nil
		n.cached.Store(new(n.content))
	}
}

func (r *firstRead) advance(text []byte, store func(position int64, pages []byte)) {
	for r.unstored != nil && len(text) > 0 {
		taken := min(len(text), storeBytes-len(r.unstored))
		r.unstored, text, r.next = append(r.unstored, text[:taken]...), text[taken:], r.next+int64(taken)
		if len(r.unstored) == storeBytes || r.next == r.size {
			store(r.next-int64(len(r.unstored)), r.unstored)
			r.unstored = r.unstored[:0]
		}
	}
	r.next += int64(len(text))
}

// backing lets the kernel read a segment file for itself. The kernel demands that all handles
// of a node name the same backing file, or that none does.
type backing struct {
	mu      sync.Mutex
	handles int
	id      int32 // 0 if none does
}

func (b *backing) open(conn *kernel.Conn, file *os.File) (id int32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.handles++; b.handles == 1 {
		b.id = conn.AddBacking(file)
	}
	return b.id
}

func (b *backing) close(conn *kernel.Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.handles--; b.handles == 0 && b.id != 0 {
		conn.RemoveBacking(b.id)
		b.id = 0
	}
}

func (b *backing) current() int32 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.id
}
