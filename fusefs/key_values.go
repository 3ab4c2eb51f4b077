package fusefs

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// The kernel has one size and one page cache for each node, and sendfile and mmap go by
// them. Each descriptor of a key has a value of its own, so it needs a node of its own.

// needsOwnNode reports whether a lookup is of a key, for an open that cannot be answered with ESTALE again.
// It must then get a node that no other lookup will get.
func (f *filesystem) needsOwnNode(folder vfs.Folder, thread uint32) bool {
	_, inKeys := folder.(vfs.Keys)
	return inKeys && f.staleOpens.isLast(thread)
}

// showOpenedValue calls showValue after an open, but only if the kernel has another value's size.
// The kernel drops the node's pages at each open by itself.
func (f *filesystem) showOpenedValue(h *handle) {
	if _, ok := h.Reader.(vfs.Draft); ok && !h.kernelKnows() {
		f.showValue(h)
	}
}

// showValue gives the kernel the size of an open key's value, and drops the pages of any other value.
// It waits for the node's reads into the page cache, so the caller must hold nothing that they need.
func (f *filesystem) showValue(h *handle) {
	// A key's content is in memory, so neither call can fail.
	ctx, tail := context.Background(), make([]byte, 1)
	stat, _ := h.node.content.Stat(ctx)
	n, _ := h.Reader.Read(ctx, tail, max(stat.Size-1, 0))
	// Dropping pages voids any older attributes that are on their way to the kernel, except those of a SETATTR.
	h.node.size.awaitSetAttr()
	f.conn.DropPages(h.node.id, 0)
	// Storing the last byte raises the size, up to which sendfile reads. A short read shows the kernel a smaller size.
	if n > 0 {
		f.conn.Store(h.node.id, stat.Size-1, tail)
	}
}

// refresh brings an open key up to date, as a descriptor of a plain file always is.
func (f *filesystem) refresh(cancel <-chan struct{}, h *handle, in *fuse.InHeader, locked bool) error {
	draft, ok := h.Reader.(vfs.Draft)
	if !ok {
		return nil
	}
	if f.isSuspect(in) {
		return errSuspect()
	}
	f.barrier.clear(h) // it is in use, so no RELEASE is on its way
	ctx, err := f.afterCloses(cancel, h.node)
	if err != nil {
		return err
	}
	changed, err := draft.Refresh(ctx, locked)
	h.lockAndSave()
	if changed {
		h.node.size.attr.forget()
		f.showValue(h)
	}
	return err
}

// storeValue stores what was written to an open key, for whoever gets its lock next.
func (f *filesystem) storeValue(h *handle, in *fuse.InHeader) error {
	if _, ok := h.Reader.(vfs.Draft); !ok || h.Writer == nil {
		return nil
	}
	defer f.barrier.clear(h)
	ctx := context.Background()
	return f.write(h, in, nil, func(int) error {
		pending := h.Writer.Pending()
		if pending && f.isSuspect(in) {
			return errSuspect()
		}
		if err := h.Writer.Sync(ctx); err != nil || !pending || !h.synced {
			return err
		}
		return h.node.Sync(ctx)
	})
}

// Reading a key takes five requests: LOOKUP, OPEN, two READs and RELEASE. The kernel's caches spare it
// three more: the LOOKUP of keys/, and the GETATTRs for the check of the mode and for fstat.

// keyTimeout is how long the kernel may keep the name keys/ and a key's attributes. A key's
// name is never kept, so each use by path still sees the latest value.
const keyTimeout = time.Second

// cacheKeys sets those timeouts in the reply to a lookup.
func cacheKeys(n *node, out *fuse.EntryOut) {
	if _, isKeys := n.Node.(vfs.Keys); isKeys {
		out.SetEntryTimeout(keyTimeout)
	} else if n.isKey() {
		out.SetAttrTimeout(keyTimeout)
	}
}

func (n *node) isKey() bool { return n.Flags().OneValue && !n.Flags().Appends }

// noteConfigWrite has the kernel ask about keys/ before its next use, since a change of
// cleanup.policy can remove it. Dropping the name itself would wait for the folder's lock.
func (f *filesystem) noteConfigWrite(h *handle) {
	if at := h.node.dentry; at.name == "config" {
		if keys := f.nodes.useAt(dentry{at.parent, "keys"}); keys != nil {
			f.conn.DropAttributes(keys.id)
			f.nodes.done(keys)
		}
	}
}

// checkKeysExist fails for a keys/ that has gone while the kernel had its name cached. Any other node passes.
func (f *filesystem) checkKeysExist(cancel <-chan struct{}, n *node) error {
	keys, isKeys := n.Node.(vfs.Keys)
	if !isKeys {
		return nil
	}
	if _, err := f.afterCloses(cancel, n); err != nil || keys.Exists() {
		return err
	}
	return fault.NotFound
}

// cachedAttr is the size and mtime that the kernel has been given for a key.
type cachedAttr struct {
	mu   sync.Mutex
	stat vfs.Stat
	// mixed says that it has been given those of several values, and may have kept any of them.
	mixed bool
	// touched says that a program has had a reply to a SETATTR. The kernel takes its size whenever that program next runs.
	touched atomic.Bool
}

func (a *cachedAttr) forget() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mixed = true
}

func (f *filesystem) statKey(ctx context.Context, n *node) (vfs.Stat, error) {
	stat, err := n.content.Stat(ctx)
	if cached := &n.size.attr; err == nil {
		cached.mu.Lock()
		defer cached.mu.Unlock()
		cached.stat, cached.mixed = stat, cached.mixed || cached.stat != stat && cached.stat != vfs.Stat{}
	}
	return stat, err
}

// kernelKnows reports whether the kernel has the size and date of the value that a handle
// has just opened. If not, the caller must tell it.
func (h *handle) kernelKnows() bool {
	stat, _ := h.node.content.Stat(context.Background()) // it is in memory
	cached := &h.node.size.attr
	cached.mu.Lock()
	defer cached.mu.Unlock()
	knows := cached.stat == stat && !cached.mixed && h.Writer == nil
	// Writes change the kernel's size behind our back.
	cached.stat, cached.mixed = stat, h.Writer != nil
	return knows
}
