package tree

import (
	"bytes"
	"context"
	"crypto/rand"
	"strings"
	"sync"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/ingest"
)

// A transaction joins two open files, so that the kernel checks the caller's right to each.
// append.staged holds records back and reads as a secret token, which commit.staged takes.

const stagedSuffix = ".staged"

// stagedFile is an append file whose records wait for a commit.
type stagedFile struct{ *appendFile }

func (f *topicFolder) stagedFile(name string) (vfs.Node, error) {
	plain := strings.TrimSuffix(name, stagedSuffix)
	stem, _ := format.CutSuffix(plain)
	if stem != "append" {
		return nil, errAbsent()
	}
	node, err := f.appendFile(plain)
	if err != nil {
		return nil, err
	}
	at := node.(*appendFile)
	at.path, at.inode, at.flags = vfs.Join(f.path, name), vfs.ChildInode(f.inode, name), vfs.Flags{Cacheable: true, Appends: true, Sequential: true}
	return &stagedFile{at}, nil
}

// Access lets whoever may append read too, since all that there is to read is the token.
func (f *stagedFile) Access() engine.Access {
	access := f.baseNode.Access()
	access.Mode |= (access.Mode & 0o222) << 1
	return access
}

func (f *stagedFile) Load(context.Context, vfs.Content) (vfs.Content, error) {
	return &writeOnly{baseNode: &f.baseNode, open: f.open}, nil
}

func (f *stagedFile) open(_ context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if !mode.Read {
		return vfs.Handle{}, fault.Invalid.Errorf("what is written here is stored only by a commit, which needs the token that this file reads as").
			Remedy("open it to read and write, or write to append")
	}
	stage, err := ingest.NewStage(f.ingestOptions(mode))
	if err != nil {
		return vfs.Handle{}, err
	}
	h := &stagedHandle{tree: f.tree, token: rand.Text(), stage: stage}
	h.unread = []byte(h.token + "\n")
	f.tree.staged.Store(h.token, h)
	return vfs.Handle{Reader: h, Writer: h}, nil
}

// stagedHandle is one open stagedFile. A takeover does not keep its records: the new server's
// handle has a token that was never read, so it takes no writes, and the caller starts again.
type stagedHandle struct {
	tree  *Tree
	token string

	mu      sync.Mutex
	unread  []byte
	stage   *ingest.Stage
	refused bool // a write came before the token was read
}

func errStageLost() error {
	return fault.Stale.Errorf("no staged records go by this token: a reload or a restart of the server drops them").
		Remedy("open append.staged, read its token, and then write the records again")
}

func (h *stagedHandle) Read(_ context.Context, p []byte, _ int64) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	n := copy(p, h.unread)
	h.unread = h.unread[n:]
	return n, nil
}

// use calls a method of the stage.
func (h *stagedHandle) use(call func(*ingest.Stage) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.refused = h.refused || len(h.unread) > len("\n"); h.refused {
		return errStageLost()
	}
	return call(h.stage)
}

func (h *stagedHandle) WriteAt(ctx context.Context, p []byte, _ int64) (int, error) {
	if err := h.use(func(s *ingest.Stage) error { return s.Write(ctx, p) }); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Sync stores the records without a commit, for a group on another mount.
func (h *stagedHandle) Sync(ctx context.Context) error {
	return h.use(func(s *ingest.Stage) error { return s.Store(ctx) })
}

func (h *stagedHandle) Close() {
	h.tree.staged.Delete(h.token)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stage.Close()
}

func (h *stagedHandle) Fill(context.Context, []byte, int64) (int, error) { return 0, vfs.ErrNoPages }

// A close stores nothing, so there is nothing for it to wait for, check or set aside.

func (h *stagedHandle) Truncate(int64) error         { return nil }
func (h *stagedHandle) Heard()                       {}
func (h *stagedHandle) Pending() bool                { return false }
func (h *stagedHandle) Check(context.Context) error  { return nil }
func (h *stagedHandle) Finish(context.Context) error { return nil }
func (h *stagedHandle) Abandon() []byte              { return nil }
func (h *stagedHandle) Skip([]byte, int) int         { return 0 }
func (h *stagedHandle) DiscardWrite([]byte) []byte   { return nil }

// newStagedCommit takes lines of "TOKEN PARTITION OFFSET [PARTITION OFFSET]...". Each is a
// whole transaction, so that a takeover between two writes cannot leave half of one.
func (b *baseNode) newStagedCommit(ctx context.Context, _ vfs.OpenMode) (ingest.LineSink, error) {
	// A cluster refuses the commit only after the records are stored.
	if err := groups.Of(b.tree.engine.Source()).CheckEmpty(ctx, b.group); err != nil {
		return nil, err
	}
	return commands(func(line string) (func(context.Context) error, error) {
		words := bytes.Fields([]byte(line))
		if len(words) < 3 || len(words)%2 == 0 {
			return nil, fault.Invalid.Errorf("this is not a token with offsets").
				Remedy("write what append.staged reads as, and then PARTITION OFFSET of the last record handled in each partition")
		}
		return func(ctx context.Context) error { return b.commitStaged(ctx, string(words[0]), words[1:]) }, nil
	}), nil
}

func (b *baseNode) commitStaged(ctx context.Context, token string, offsets [][]byte) error {
	found, ok := b.tree.staged.Load(token)
	if !ok {
		return errStageLost()
	}
	update, err := b.topic.UpdateGroup(b.group)
	for ; err == nil && len(offsets) > 0; offsets = offsets[2:] {
		err = b.commit(ctx, update, bytes.Join(offsets[:2], []byte(" ")))
	}
	if err != nil {
		return err
	}
	return found.(*stagedHandle).commit(ctx, update)
}

// commit is not interrupted, since the caller would make the write again with nothing staged.
func (h *stagedHandle) commit(ctx context.Context, update *engine.GroupUpdate) error {
	return h.use(func(s *ingest.Stage) error { return s.Commit(context.WithoutCancel(ctx), update) })
}
