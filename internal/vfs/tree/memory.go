package tree

import (
	"unsafe"

	"topicfs/internal/base/budget"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/view"
)

// What one mount may take of the pools of the process.
const (
	// writersBytes bounds unfinished lines, staged records, unread receipts and keys that are open to write.
	writersBytes = 256 << 20
	// readersBytes bounds all else that open files hold, but for buffers.
	readersBytes = 256 << 20
	// buffersBytes bounds what readers keep only to save reading it again.
	buffersBytes = 128 << 20
)

type budgets struct {
	writers, readers *budget.Budget
	buffers          *view.Buffers
}

func newBudgets() budgets {
	return budgets{
		writers: budget.New(budget.Writers, writersBytes, "unfinished lines, staged records, unread receipts and keys that are open to write",
			"end the lines, stage less at a time, read the receipts or close the files that writers hold open"),
		readers: budget.New(budget.Readers, readersBytes, "open keys, listings and views, and records that are read in part",
			"close some files, or end the readers that have stalled; fuser -m lists who has them"),
		buffers: view.NewBuffers(buffersBytes),
	}
}

func (t *Tree) writersAccount(user uint32) budget.Account {
	return t.budgets.writers.For(user, t.isPrivileged(user))
}

// ReadersAccount is what a user's open files are charged to.
func (t *Tree) ReadersAccount(user uint32) budget.Account {
	return t.budgets.readers.For(user, t.isPrivileged(user))
}

// Limit puts what a handle keeps between its reads under the mount's budgets. It comes before the first.
func (t *Tree) Limit(h vfs.Handle, user uint32) {
	limits := view.Limits{Buffers: t.budgets.buffers, Account: t.ReadersAccount(user)}
	switch reader := h.Reader.(type) {
	case *cursor:
		reader.cursor.Limit(limits)
	case *streamReader:
		reader.stream.Limit(limits)
		reader.lastClaim.Account = limits.Account
	}
}

func (s *seekable) Footprint() int {
	size := len(s.spec.Parts) * int(unsafe.Sizeof(view.Part{}))
	if text := s.text.Load(); text != nil {
		size += text.Footprint()
	}
	return size
}

func (s *estimated) Footprint() int {
	if s.streams.Load() > 0 {
		return len(s.spec.Parts) * view.PartBytes
	}
	return s.seekable.Footprint()
}

func (b *blocking) Footprint() int {
	first, end := b.file.partitions()
	return (end - first) * view.PartBytes
}

func (s *generatedContent) Footprint() int { return len(s.text) }
func (c *errorsContent) Footprint() int    { return len(c.head) }

func (l *lazyContent) Footprint() int {
	// A load may be waiting for a cluster, and then has nothing yet.
	if !l.mu.TryLock() {
		return 0
	}
	defer l.mu.Unlock()
	return vfs.Footprint(l.loaded)
}
