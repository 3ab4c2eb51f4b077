package fusefs

import (
	"context"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// Reading a key takes five requests: LOOKUP, OPEN, two READs and RELEASE. This file spares it
// three more: the LOOKUP of keys/, and the GETATTRs for the check of the mode and for fstat.

// keyTimeout is how long the kernel may keep the name keys/ and a key's attributes. A key's
// name is never kept, so each use by path still sees the latest value.
const keyTimeout = time.Second

// cacheKeys follows a program's lookup.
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

// checkKeysExist fails for a keys/ whose name the kernel has kept too long. Any other node passes.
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

// toldValue is what the kernel has been told of a key's value.
type toldValue struct {
	mu   sync.Mutex
	stat vfs.Stat
	// mixed says that it has been told of several values, and may have kept any of them.
	mixed bool
}

func (v *toldValue) forget() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.mixed = true
}

func (f *filesystem) statKey(ctx context.Context, n *node) (vfs.Stat, error) {
	stat, err := n.content.Stat(ctx)
	if told := &n.size.value; err == nil {
		told.mu.Lock()
		defer told.mu.Unlock()
		told.stat, told.mixed = stat, told.mixed || told.stat != stat && told.stat != vfs.Stat{}
	}
	return stat, err
}

// kernelKnows reports whether the kernel has the size and date of the value that a handle
// has just opened. If not, the caller must tell it.
func (h *handle) kernelKnows() bool {
	stat, _ := h.node.content.Stat(context.Background()) // it is in memory
	told := &h.node.size.value
	told.mu.Lock()
	defer told.mu.Unlock()
	knows := told.stat == stat && !told.mixed && h.Writer == nil
	// Writes change the kernel's size behind our back.
	told.stat, told.mixed = stat, h.Writer != nil
	return knows
}
