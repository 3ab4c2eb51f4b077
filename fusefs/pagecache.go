package fusefs

import (
	"context"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/caller"
	"topicfs/internal/vfs"
)

// Each read(2) of a view is a request, which costs a program with a small buffer many times
// what the bytes do. A view that can no longer change is therefore left to the kernel's page
// cache, once somebody has read it through. The first read stays direct, since that is faster
// with a large buffer, and gives every record up to a damaged one where the cache fails whole pages.
// pagecache_growing.go has the views that can still grow.

const (
	// maxCachedBytes has room for a full segment. A larger view would only push others out of memory.
	maxCachedBytes = 2 << 30
	// storeBytes is a multiple of any page size. A first reader that asks for less at a time hands its
	// bytes to the cache in such pieces, which costs it little more and makes the very next read fast.
	storeBytes = 128 << 10
)

// cachedPages says that the kernel may keep the pages of a content, and how much of it has been read without an error.
type cachedPages struct {
	content vfs.Content
	bytes   int64
}

// cachedBytes is for a user of the node.
func (n *node) cachedBytes() int64 {
	if cached := n.cached.Load(); cached != nil && cached.content == n.content {
		return cached.bytes
	}
	return 0
}

// firstRead is a handle's progress through a view that is not cached yet.
type firstRead struct {
	size     int64 // as of the open
	grows    bool
	mayStore bool

	mu       sync.Mutex
	next     int64  // -1 once the handle has skipped or finished
	unstored []byte // nil unless it is storing
}

// cacheFlags returns the open flags that say whether a handle reads through the page cache.
func (f *filesystem) cacheFlags(ctx context.Context, h *handle, thread uint32, mayRetry bool) (uint32, error) {
	n := h.node
	if _, isView := h.Reader.(vfs.Ender); !isView {
		return fuse.FOPEN_DIRECT_IO, nil
	}
	size := n.size.get()
	if !size.final {
		return f.cacheGrowing(ctx, h, thread, mayRetry)
	}
	if size.bytes > 0 && n.cachedBytes() == size.bytes {
		return fuse.FOPEN_KEEP_CACHE, nil
	}
	// Without FOPEN_KEEP_CACHE the kernel drops the pages of any earlier content.
	if stat, err := n.content.Stat(ctx); err == nil && stat.Final && stat.Size <= maxCachedBytes {
		h.firstRead = &firstRead{size: stat.Size, mayStore: true}
	}
	return fuse.FOPEN_DIRECT_IO, nil
}

// noteRead follows a read(2) that gave some text. It waits for reads into the page cache, so readMu must be free.
func (f *filesystem) noteRead(h *handle, in *fuse.ReadIn, text ...[]byte) {
	r, n := h.firstRead, h.node
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == 0 {
		n.lastAsker.CompareAndSwap(in.Pid, 0) // an fstat before the first read is usual
	}
	if int64(in.Offset) != r.next || r.grows && (in.Size > maxSmallRead || n.lastAsker.Load() == in.Pid) {
		r.next, r.unstored = -1, nil
		return
	}
	if r.next == 0 && r.mayStore && in.Size < storeBytes && r.size > storeBytes {
		r.unstored = make([]byte, 0, storeBytes)
	}
	for _, piece := range text {
		f.advance(r, n, piece)
	}
	if r.next < r.size {
		return
	}
	r.next, r.unstored = -1, nil
	if r.mayStore {
		n.cached.Store(&cachedPages{n.content, r.size})
	}
	if r.grows {
		_, reader := caller.Process(in.Pid)
		f.smallReaders.add(program{h.user, reader})
		f.smallReaders.add(h.growing.opener)
	}
}

// advance moves a first read past some text. It needs r.mu.
func (f *filesystem) advance(r *firstRead, n *node, text []byte) {
	text = text[:min(int64(len(text)), r.size-r.next)] // storing more would raise the kernel's size
	for r.unstored != nil && len(text) > 0 {
		taken := min(len(text), storeBytes-len(r.unstored))
		r.unstored, text, r.next = append(r.unstored, text[:taken]...), text[taken:], r.next+int64(taken)
		if len(r.unstored) < storeBytes && r.next < r.size {
			continue
		}
		position := r.next - int64(len(r.unstored))
		if r.grows { // the kernel would pad the last page with zeros
			r.unstored = r.unstored[:wholePages(int64(len(r.unstored)))]
		}
		f.conn.Store(n.id, position, r.unstored)
		r.unstored = r.unstored[:0]
	}
	r.next += int64(len(text))
}
