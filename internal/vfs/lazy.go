package vfs

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/source"
)

// LoadLater returns a content that is loaded when it is first used. It is for a node that the
// kernel knows but nobody has open, whose next lookup nearly always replaces it.
func LoadLater(file File) Content { return newLazyContent(file, nil) }

// lazyContent tries again at each use until it is loaded.
type lazyContent struct {
	file   File
	loaded atomic.Pointer[Content]

	loading *semaphore.Weighted // a lock that a caller can stop waiting for
	saved   *savestate.Record   // nil unless the file is open
}

func newLazyContent(file File, saved *savestate.Record) *lazyContent {
	return &lazyContent{file: file, saved: saved, loading: semaphore.NewWeighted(1)}
}

func (l *lazyContent) load(ctx context.Context) (content Content, err error) {
	if content = l.current(); content != nil {
		return content, nil
	}
	if err := l.loading.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer l.loading.Release(1)
	switch content = l.current(); {
	case content != nil:
	case l.saved != nil:
		content, err = restoreNow(ctx, l.file, l.saved)
		err = asStale(err)
	default:
		content, err = l.file.Load(ctx, nil)
	}
	if err == nil {
		l.loaded.Store(new(content))
	}
	return content, err
}

// asStale turns "not found" into "stale", since the file was there when it was opened.
func asStale(err error) error {
	if errors.Is(err, fault.NotFound) {
		return fault.Stale.Errorf("%v", err)
	}
	return err
}

func (l *lazyContent) current() Content {
	if content := l.loaded.Load(); content != nil {
		return *content
	}
	return nil
}

func (l *lazyContent) Footprint() int { return Footprint(l.current()) }

func (l *lazyContent) SaveTo(record *savestate.Record) {
	_ = l.loading.Acquire(context.Background(), 1) // it fails only with its context
	defer l.loading.Release(1)
	l.saved = nil // it has been loaded, or else its last reader has gone
	SaveContent(l.current(), record)
}

func (l *lazyContent) Stat(ctx context.Context) (Stat, error) {
	content, err := l.load(ctx)
	if err != nil {
		return Stat{}, err
	}
	return content.Stat(ctx)
}

func (l *lazyContent) Open(ctx context.Context, mode OpenMode) (Handle, error) {
	content, err := l.load(ctx)
	if err != nil {
		return Handle{}, err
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
	saved    SavedHandle
	restored atomic.Pointer[Handle]
	hungUp   atomic.Bool
}

func newLazyHandle(content *lazyContent, saved SavedHandle) Handle {
	r := &lazyReader{content: content, saved: saved}
	h := Handle{Reader: r}
	if content.file.Flags().Follows {
		h.Hangup = r.hangUp
		if !saved.Mode.NonBlocking {
			h.Await = r.await
		}
	}
	return h
}

func (r *lazyReader) handle(ctx context.Context) (*Handle, error) {
	if h := r.restored.Load(); h != nil {
		return h, nil
	}
	ctx = source.AsOfNow(ctx)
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
	r.restored.Store(&h)
	if r.hungUp.Load() {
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

func (r *lazyReader) await(ctx context.Context, position int64, size int, sleeper Sleeper) ([]byte, error) {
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
		if leaser, ok := h.Reader.(Leaser); ok {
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
