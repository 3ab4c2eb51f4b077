package tree

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
)

// IsAboutMount reports whether a path is the root or lies in .topicfs/, and is found without asking the source.
func IsAboutMount(path string) bool {
	return path == "" || path == selfName || strings.HasPrefix(path, selfName+"/") && strings.Count(path, "/") == 1
}

// remoteView returns a file's view if its bytes may have to come from a cluster or a schema registry.
// A takeover does not wait for those, so such a view is restored when it is next used.
func remoteView(file vfs.File) *viewFile {
	if found, ok := file.(interface{ asView() *viewFile }); ok {
		v := found.asView()
		if v.tree.traits.Remote || v.format.Suffix() == format.Decoded.Suffix() {
			return v
		}
	}
	return nil
}

func (v *viewFile) asView() *viewFile { return v }

func (f *partFile) asView() *viewFile { return &viewFile{baseNode: f.baseNode, format: f.spec.Format} }

// LoadLater returns a content that is loaded when it is first used. It is for a node that the
// kernel knows but nobody has open, whose next lookup nearly always replaces it.
func LoadLater(file vfs.File) vfs.Content { return newLazyContent(file, nil) }

// lazyContent tries again at each use until it is loaded.
type lazyContent struct {
	file vfs.File
	// turn is a lock that a caller can stop waiting for.
	turn  chan struct{}
	saved *savestate.Record // nil unless it is open

	mu     sync.Mutex
	loaded vfs.Content
}

func newLazyContent(file vfs.File, saved *savestate.Record) *lazyContent {
	return &lazyContent{file: file, saved: saved, turn: make(chan struct{}, 1)}
}

func (l *lazyContent) load(ctx context.Context) (content vfs.Content, err error) {
	if content = l.current(); content != nil {
		return content, nil
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch content = l.current(); {
	case content != nil:
	case l.saved != nil:
		content, err = l.file.(restorer).restore(ctx, l.saved)
		err = asStale(err)
	default:
		content, err = l.file.Load(ctx, nil)
	}
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.loaded = content
	}
	return content, err
}

// asStale is for what was there when the file was opened.
func asStale(err error) error {
	if errors.Is(err, fault.NotFound) {
		return fault.Stale.Errorf("%v", err)
	}
	return err
}

func (l *lazyContent) current() vfs.Content {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.loaded
}

func (l *lazyContent) SaveTo(record *savestate.Record) {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	l.saved = nil // it has been loaded, or else its last reader has gone
	vfs.SaveContent(l.current(), record)
}

func (l *lazyContent) Stat(ctx context.Context) (vfs.Stat, error) {
	content, err := l.load(ctx)
	if err != nil {
		return vfs.Stat{}, err
	}
	return content.Stat(ctx)
}

func (l *lazyContent) Open(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	content, err := l.load(ctx)
	if err != nil {
		return vfs.Handle{}, err
	}
	return content.Open(ctx, mode)
}

func (l *lazyContent) Close() {
	if content := l.current(); content != nil {
		content.Close()
	}
}

// lazyReader is a saved reader that is restored at its next read. Until then its records stay as they were saved.
type lazyReader struct {
	content  *lazyContent
	saved    vfs.SavedHandle
	restored atomic.Pointer[vfs.Handle]
	hungUp   atomic.Bool
}

func newLazyHandle(content *lazyContent, saved vfs.SavedHandle) vfs.Handle {
	r := &lazyReader{content: content, saved: saved}
	h := vfs.Handle{Reader: r}
	if remoteView(content.file).follow {
		if h.Hangup = r.hangUp; !saved.Mode.NonBlocking {
			h.Await = r.await
		}
	}
	return h
}

func (r *lazyReader) handle(ctx context.Context) (*vfs.Handle, error) {
	if h := r.restored.Load(); h != nil {
		return h, nil
	}
	ctx = engine.AsOfNow(ctx)
	content, err := r.content.load(ctx)
	if err != nil {
		return nil, err
	}
	saved := r.saved
	saved.Fields = new(*saved.Fields) // a later try reads them again
	h, err := RestoreHandle(ctx, content, saved)
	if err != nil {
		return nil, asStale(err)
	}
	if r.restored.Store(&h); r.hungUp.Load() {
		h.Hangup()
	}
	return &h, nil
}

func (r *lazyReader) hangUp() {
	r.hungUp.Store(true)
	if h := r.restored.Load(); h != nil {
		h.Hangup()
	}
}

func (r *lazyReader) await(ctx context.Context, position int64, size int, sleeper vfs.Sleeper) ([]byte, error) {
	h, err := r.handle(ctx)
	if err != nil {
		return nil, err
	}
	return h.Await(ctx, position, size, sleeper)
}

func (r *lazyReader) Read(ctx context.Context, p []byte, position int64) (int, error) {
	h, err := r.handle(ctx)
	if err != nil {
		return 0, err
	}
	return h.Reader.Read(ctx, p, position)
}

func (r *lazyReader) Fill(ctx context.Context, p []byte, position int64) (int, error) {
	h, err := r.handle(ctx)
	if err != nil {
		return 0, err
	}
	return h.Reader.Fill(ctx, p, position)
}

func (r *lazyReader) Lease(position int64, size int) ([][]byte, func()) {
	if h := r.restored.Load(); h != nil {
		if leaser, ok := h.Reader.(vfs.Leaser); ok {
			return leaser.Lease(position, size)
		}
	}
	return nil, nil
}

func (r *lazyReader) Close() {
	if h := r.restored.Load(); h != nil {
		h.Reader.Close()
	}
}
