package tree

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"topicfs/internal/fault"
	"topicfs/internal/view"
)

// estimated is the content of a view that is costly to measure. It keeps its text
// only while it is open, so as not to pin the cache, and otherwise estimates its size.
type estimated struct {
	seekable
	tooLarge atomic.Bool // for the cache, when last tried
	measured atomic.Pointer[measurement]
}

// measurement is some offsets and their true size.
type measurement struct {
	parts []view.Part
	size  int64
}

// Stat guesses only what lies beyond the last true size.
func (s *estimated) Stat(ctx context.Context) (Stat, error) {
	s.users.RLock()
	defer s.Close()
	defer s.release()
	now, err := asOfNow(ctx, s.spec)
	if err != nil {
		return Stat{}, err
	}
	if s.text.Load() != nil && !s.tooLarge.Load() {
		if size, err := s.measure(ctx); err == nil {
			s.measured.Store(&measurement{now.Parts, size})
			return s.record(size, false, s.file.Created), nil
		} else if !errors.Is(err, fault.Unseekable) {
			return Stat{}, err
		}
		s.tooLarge.Store(true)
	}
	var size int64
	grown := func(then, now view.Part) bool { return then.From == now.From && then.To <= now.To }
	if last := s.measured.Load(); last != nil && slices.EqualFunc(last.parts, now.Parts, grown) {
		size = last.size
		for i := range now.Parts {
			now.Parts[i].From = last.parts[i].To
		}
	}
	for _, part := range now.Parts {
		if part.From < part.To {
			bytes, err := part.Partition.EstimateBytes(ctx, part.From, part.To)
			if err != nil {
				return Stat{}, err
			}
			size += bytes
		}
	}
	if s.tooLarge.Load() {
		const page = 64 << 10 // wc -c takes any size but a multiple of the page size on trust
		size = (size/page + 1) * page
	}
	return s.record(size, false, s.file.Created), nil
}

func (s *estimated) Open(ctx context.Context, mode OpenMode) (Handle, error) {
	defer s.Close()
	handle, err := s.seekable.Open(ctx, mode)
	if errors.Is(err, fault.Unseekable) {
		s.tooLarge.Store(true)
		return s.openFrontToBack(ctx, err)
	} else if err != nil {
		return Handle{}, err
	}
	s.tooLarge.Store(false)
	reader := handle.Reader.(*cursor)
	s.mu.Lock()
	resized := reader.size != s.stat.Size
	s.mu.Unlock()
	_, _ = s.Stat(ctx) // to keep the true size; a failure only leaves the estimate
	return Handle{Reader: unpinningCursor{reader}, Resized: resized}, nil
}

// unpinningCursor closes the text after its last reader.
type unpinningCursor struct{ *cursor }

func (c unpinningCursor) Close() {
	c.cursor.Close()
	c.content.Close()
}

func (s *estimated) openFrontToBack(ctx context.Context, cause error) (Handle, error) {
	now := s.spec
	now.EndAtOpen = true
	stream, err := view.OpenStream(ctx, now)
	if err != nil {
		return Handle{}, err
	}
	narrower := s.file.topic.Info().Name + "/time/-15m"
	if len(now.Parts) == 1 {
		narrower = s.file.partitionPath(now.Parts[0].Number) + "/offset/-1000"
	}
	refusal := fault.Unseekable.Errorf("this view can be read only from front to back: %w", cause).
		Remedy("use cat or grep, a narrower view such as %s, or a larger --cache-bytes", narrower)
	return Handle{Reader: &streamReader{stream: stream, refusal: refusal}}, nil
}
