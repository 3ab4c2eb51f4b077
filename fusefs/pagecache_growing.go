package fusefs

import (
	"cmp"
	"context"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sync/errgroup"

	"topicfs/fusefs/internal/caller"
	"topicfs/internal/base/bufpool"
	"topicfs/internal/base/cores"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// A view that grows is read through the page cache only by the smallReaders, since a large buffer is served faster
// without it. Such a handle is its node's soleReader, and a heldEnd makes it end as of its open. The pages outlast
// the handle, so the next one needs only the records that have arrived since.
//
// The open stores those in the cache itself. The kernel's own reads would fail a whole page at a damaged batch, and so
// lose the records just before it. If the open meets such a batch, the handle reads directly instead.

const (
	// minCachedBytes is where the cache starts to save more than the few requests that it adds.
	minCachedBytes = 2 << 20
	// maxStoredAtOpen bounds the wait of a program that wants only a few lines this time.
	// A longer view is read directly once more, and stored on the way.
	maxStoredAtOpen = 128 << 20
	// maxStorers bounds the readers, with their buffers, that one open has at work.
	maxStorers = 4
)

// cacheGrowing is cacheFlags for a view that may still grow. It fails with fault.Stale to get the open a node of its own.
func (f *filesystem) cacheGrowing(ctx context.Context, h *handle, thread uint32, mayRetry bool) (uint32, error) {
	n := h.node
	size := n.size.get().bytes
	if !f.cachesGrowing || size < minCachedBytes || size > maxCachedBytes || h.flags&syscall.O_DIRECT != 0 {
		return fuse.FOPEN_DIRECT_IO, nil
	}
	process, name := caller.Process(thread)
	h.growing = &growingRead{opener: program{h.user, name}}
	known := f.smallReaders.has(h.growing.opener)
	if known && n.reserve(h.id, process) {
		if f.prepareCache(ctx, n, h.user) {
			return fuse.FOPEN_KEEP_CACHE, nil
		}
		f.endReservation(n)
	} else if known && mayRetry {
		f.nodes.unnameNode(n)
		return 0, fault.Stale
	}
	h.firstRead = &firstRead{size: size, grows: true, mayStore: known}
	if n.cachedBytes() == 0 {
		return fuse.FOPEN_DIRECT_IO, nil
	}
	// A sendfile must fetch the last page for itself, or kernelSize would not know to wait for it.
	f.conn.DropPages(n.id, size-1)
	return fuse.FOPEN_DIRECT_IO | fuse.FOPEN_KEEP_CACHE, nil
}

// prepareCache holds the end of a reserved node, and reports whether all before that end could be stored.
func (f *filesystem) prepareCache(ctx context.Context, n *node, user uint32) bool {
	// It is measured again, since those who looked the node up before it was reserved will be given this size.
	stat, err := f.stat(ctx, n, occasion{soleOpen: true})
	from := n.cachedBytes()
	if err != nil || stat.Size-from > maxStoredAtOpen {
		return false
	}
	if from == 0 {
		f.conn.DropPages(n.id, 0) // of any earlier content
	}
	if f.storeUpTo(ctx, n, user, stat.Size) != nil {
		return false
	}
	f.conn.DropPage(n.id, 0)
	f.conn.DropPages(n.id, stat.Size-1)
	return true
}

// storeUpTo reads what the page cache lacks of a view, and stores it. Most of that time goes on the kernel's
// making pages, so each processor takes a stretch.
func (f *filesystem) storeUpTo(ctx context.Context, n *node, user uint32, end int64) error {
	start := wholePages(max(n.cachedBytes()-1, 0)) // the last page is read again in any case
	stretch := max(wholePages((end-start)/int64(min(cores.Count, maxStorers)))+storeBytes, minCachedBytes)
	storers, ctx := errgroup.WithContext(ctx)
	for from := start; from < end; from += stretch {
		storers.Go(func() error { return f.storeStretch(ctx, n, user, from, min(from+stretch, end)) })
	}
	if err := storers.Wait(); err != nil {
		return err
	}
	n.cached.Store(&cachedPages{n.content, end})
	return nil
}

// storeStretch starts at a page. It only reads a last page that is not whole, since the kernel would pad that with zeros.
func (f *filesystem) storeStretch(ctx context.Context, n *node, user uint32, from, to int64) error {
	opened, err := n.content.Open(ctx, vfs.OpenMode{Read: true, User: user})
	if err != nil {
		return err
	}
	defer opened.Reader.Close()
	buffer := bufpool.Get(storeBytes)
	defer bufpool.Put(buffer)
	for position := from; position < to; position += storeBytes {
		text := (*buffer)[:min(to-position, storeBytes)]
		length, err := opened.Reader.Fill(ctx, text, position)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		f.conn.Store(n.id, position, text[:wholePages(int64(length))])
	}
	return nil
}

func wholePages(bytes int64) int64 { return bytes - bytes%int64(os.Getpagesize()) }

// releaseCached frees a node for others, if the handle that is being closed has reserved it.
func (f *filesystem) releaseCached(h *handle) {
	n := h.node
	if n.sole.get().handle != h.id {
		return
	}
	f.smallReaders.judgeCached(h.growing)
	if n.opens.Load() == 1 {
		n.size.forgetPaging()
	}
	f.endReservation(n)
}

func (f *filesystem) endReservation(n *node) {
	f.nodes.changeReservation(n, func(r *reservation) { *r = reservation{} })
}
