package viewfile

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"topicfs/internal/base/savestate"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/view"
)

// seekable is the content of a view whose size is always true.
type seekable struct {
	file  *viewFile
	spec  view.Spec
	text  atomic.Pointer[view.File] // nil until needed
	users sync.RWMutex              // read-locked by each cursor and each call that uses the text
	mu    sync.Mutex
	stat  vfs.Stat // the last one given
}

// shows reports whether a view of spec would have the same bytes at the same positions.
func (s *seekable) shows(ctx context.Context, spec view.Spec) bool {
	s.users.RLock()
	defer s.users.RUnlock()
	text := s.text.Load()
	if same := slices.EqualFunc(s.spec.Parts, spec.Parts, sameOffsets); !same || text == nil {
		return same
	}
	// Current knows of late records, and of a cluster's cleaning, only once Size has looked.
	_, err := text.Size(ctx)
	return err == nil && text.Current()
}

// measure opens the text if need be, and returns its size. The caller is one of the users.
func (s *seekable) measure(ctx context.Context) (int64, error) {
	if s.text.Load() == nil {
		if text, err := view.Open(ctx, s.spec); err != nil {
			return 0, err
		} else if !s.text.CompareAndSwap(nil, text) {
			text.Close()
		}
	}
	return s.text.Load().Size(ctx)
}

// Close lets go of the text unless it is in use. A later call opens it again.
func (s *seekable) Close() {
	if s.users.TryLock() {
		defer s.users.Unlock()
		if text := s.text.Swap(nil); text != nil {
			text.Close()
		}
	}
}

func (s *seekable) Stat(ctx context.Context) (vfs.Stat, error) {
	s.users.RLock()
	defer s.users.RUnlock()
	final := s.file.records.single
	if s.file.records.to != nil && !final {
		now, err := asOfNow(ctx, s.spec)
		final = err == nil && slices.EqualFunc(now.Parts, s.spec.Parts, func(a, b view.Part) bool { return a.To == b.To })
	}
	size, err := s.measure(ctx)
	if err != nil {
		return vfs.Stat{}, err
	}
	return s.record(size, final, func() time.Time { return s.firstModified(ctx) }), nil
}

// record remembers a size. It dates each change by when it was first seen, since records' timestamps may run backwards.
func (s *seekable) record(size int64, final bool, firstModified func() time.Time) vfs.Stat {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stat.Modified.IsZero() {
		s.stat.Modified = firstModified()
	} else if size != s.stat.Size {
		s.stat.Modified = s.file.Env.Now()
	}
	s.stat.Size, s.stat.Final = size, final
	return s.stat
}

// firstModified is the partitions' newest timestamp if the view has no end, or else the topic's creation.
func (s *seekable) firstModified(ctx context.Context) time.Time {
	modified := s.file.Created()
	for _, part := range s.spec.Parts {
		if part.To != source.NoEnd {
			break
		}
		if status, err := part.Partition.Status(ctx); err == nil && status.LastTimestamp > modified.UnixMilli() {
			modified = time.UnixMilli(min(status.LastTimestamp, s.file.Env.Now().UnixMilli()))
		}
	}
	return modified
}

func (s *seekable) Open(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if mode.Write {
		return vfs.Handle{}, s.file.ErrNotWritable()
	}
	s.users.RLock()
	size, err := s.measure(ctx)
	if err != nil {
		s.users.RUnlock()
		return vfs.Handle{}, err
	}
	text := s.text.Load()
	reader := &cursor{onClose: s.users.RUnlock, text: text, cursor: text.NewCursors(s.file.limits(mode.User)), size: size, eofsDue: 1}
	// A cluster's cache keeps the data around one read position, and read-ahead workers have several.
	if !s.file.Env.Traits.Remote {
		reader.ahead = text.NewAhead(&s.file.files.spareCores)
	}
	return vfs.Handle{Reader: reader}, nil
}

func (s *seekable) Footprint() int {
	size := len(s.spec.Parts) * int(unsafe.Sizeof(view.Part{}))
	if text := s.text.Load(); text != nil {
		size += text.Footprint()
	}
	return size
}

func (s *seekable) SaveTo(record *savestate.Record) {
	if text := s.text.Load(); text != nil {
		text.SaveTo(record)
	}
}

func (s *seekable) Reopen(ctx context.Context, saved vfs.SavedHandle) (vfs.Handle, error) {
	return reopenCursor(ctx, s, saved)
}
