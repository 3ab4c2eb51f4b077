package appendfile

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
)

// A transaction takes two open files, so that the kernel checks the caller's permission for each.
// append.staged holds records back and reads as a secret token, which commit.staged takes.

// StagedSuffix ends the names of both files.
const StagedSuffix = ".staged"

// Access lets whoever may append to a staged file read it too, since all that there is to read is the token.
func (f *appendFile) Access() engine.Access {
	access := f.Base.Access()
	if f.staged {
		access.Mode |= (access.Mode & 0o222) << 1
	}
	return access
}

func (f *appendFile) openStaged(mode vfs.OpenMode) (vfs.Handle, error) {
	if !mode.Read {
		return vfs.Handle{}, fault.Invalid.Errorf("what is written here is stored only by a commit, " +
			"which needs the token that this file reads as").
			Remedy("open it to read and write, or write to append")
	}
	stage, err := ingest.NewStage(f.ingestOptions(mode))
	if err != nil {
		return vfs.Handle{}, err
	}
	h := &stagedHandle{files: f.files, token: rand.Text(), stage: stage}
	h.unread = []byte(h.token + "\n")
	f.files.staged.Store(h.token, h)
	return vfs.Handle{Reader: h, Writer: h}, nil
}

// stagedHandle is one open append.staged. A takeover does not keep its records: the new server's
// handle has a token that was never read, so it takes no writes, and the caller starts again.
type stagedHandle struct {
	files *Files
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
	if err := h.checkTokenRead(); err != nil {
		return err
	}
	return call(h.stage)
}

// checkTokenRead needs mu.
func (h *stagedHandle) checkTokenRead() error {
	if h.refused = h.refused || len(h.unread) > len("\n"); h.refused {
		return errStageLost()
	}
	return nil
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
	h.files.staged.Delete(h.token)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stage.Close()
}

func (h *stagedHandle) Fill(context.Context, []byte, int64) (int, error) { return 0, vfs.ErrNoPages }

// A close stores nothing, so there is nothing for it to wait for, check or set aside.

func (h *stagedHandle) Truncate(int64) error         { return nil }
func (h *stagedHandle) ErrorSeen()                   {}
func (h *stagedHandle) Pending() bool                { return false }
func (h *stagedHandle) Check(context.Context) error  { return nil }
func (h *stagedHandle) Finish(context.Context) error { return nil }
func (h *stagedHandle) Abandon() []byte              { return nil }
func (h *stagedHandle) Skip([]byte, int) int         { return 0 }
func (h *stagedHandle) DiscardWrite([]byte) []byte   { return nil }

// Commit stores the records that are staged under some tokens, in their order, together with a group's update.
// It cannot be interrupted, since the caller would then repeat the write with nothing staged.
func (all *Files) Commit(ctx context.Context, tokens []string, update *engine.GroupUpdate) error {
	stages := make([]*ingest.Stage, len(tokens))
	// The handles are locked in the order of their tokens, so that two commits cannot deadlock.
	for _, token := range slices.Sorted(slices.Values(tokens)) {
		found, ok := all.staged.Load(token)
		if !ok {
			return errStageLost()
		}
		h, i := found.(*stagedHandle), slices.Index(tokens, token)
		if stages[i] != nil {
			return fault.Invalid.Errorf("a token comes twice")
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		if err := h.checkTokenRead(); err != nil {
			return err
		}
		stages[i] = h.stage
	}
	return ingest.Commit(context.WithoutCancel(ctx), stages, update)
}
