package fusefs

import (
	"context"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/vfs"
)

// The kernel has one size and one page cache for each node, and sendfile and mmap go by
// them. Each descriptor of a key has a value of its own, so it needs a node of its own.

// needsOwnNode reports whether a lookup is of a key, and for an open that cannot be sent back.
func (f *filesystem) needsOwnNode(folder vfs.Folder, thread uint32) bool {
	_, inKeys := folder.(vfs.Keys)
	return inKeys && f.retries.isLast(thread)
}

// lookUpOwnNode is lookUp for a node that no other lookup will get.
func (f *filesystem) lookUpOwnNode(ctx context.Context, parent *node, folder vfs.Folder, name string) (*node, error) {
	found, err := folder.Lookup(ctx, name)
	if err != nil {
		return nil, err
	}
	n := &node{Node: found, dentry: dentry{parent.id, name}}
	if file, ok := found.(vfs.File); ok {
		if n.content, err = file.Load(ctx, nil); err != nil {
			return nil, err
		}
	}
	f.nodes.addUnnamed(n)
	return n, nil
}

// addUnnamed is add for a node that does not take over its name.
func (t *nodeTable) addUnnamed(n *node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID++
	n.id, n.users = t.lastID, 1
	t.byID[n.id] = n
}

// showOpenedValue is showValue for an open, at which the kernel drops the node's pages by itself.
func (f *filesystem) showOpenedValue(h *handle) {
	if _, ok := h.Reader.(vfs.Draft); ok && !h.kernelKnows() {
		f.showValue(h)
	}
}

// showValue makes sure that the kernel does not go by the size of another value of the key.
func (f *filesystem) showValue(h *handle) {
	if _, ok := h.Reader.(vfs.Draft); !ok {
		return
	}
	// A key's content is in memory, so neither call can fail.
	ctx, tail := context.Background(), make([]byte, 1)
	stat, _ := h.node.content.Stat(ctx)
	n, _ := h.Reader.Read(ctx, tail, max(stat.Size-1, 0))
	// This also voids any attributes that are on their way to the kernel, which may be older.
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
		h.node.size.value.forget()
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
	return f.write(context.Background(), h, in, nil, func(ctx context.Context, _ int) error {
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
