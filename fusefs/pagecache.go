package fusefs

import (
	"context"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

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
	if _, isView := h.Reader.(vfs.Ender); !isView || !n.size.get().final {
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
		for r.unstored != nil && len(piece) > 0 {
			taken := min(len(piece), storeBytes-len(r.unstored))
			r.unstored, piece, r.next = append(r.unstored, piece[:taken]...), piece[taken:], r.next+int64(taken)
			if len(r.unstored) == storeBytes || r.next == r.size {
				f.conn.Store(n.id, r.next-int64(len(r.unstored)), r.unstored)
				r.unstored = r.unstored[:0]
			}
		}
		r.next += int64(len(piece))
	}
	if r.next == r.size {
		r.next, r.unstored = -1, nil
		n.cached.Store(new(n.content))
	}
}
