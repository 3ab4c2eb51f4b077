package tree

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"topicfs/engine"
	"topicfs/internal/fault"
	"topicfs/internal/view"
)

// seekable is the content of a view that has a size. Where sizes are costly, it
// holds a view.File only around its handles, and otherwise estimates.
type seekable struct {
	file *viewFile
	spec view.Spec

	mu       sync.Mutex
	text     *view.File // nil until needed
	users    int
	stat     Stat // the last one given
	tooLarge bool // for the cache, when last tried

	// On a costly source, the offsets that were last measured, and their size.
	measured      []view.Part
	measuredBytes int64
}

func (s *seekable) costly() bool { return s.file.tree.traits.CostlySizes }

// current reports whether the same offsets would still give the same bytes.
func (s *seekable) current(ctx context.Context) bool {
	text, _ := s.hold(ctx, false)
	if text == nil {
		return true
	}
	defer s.release()
	// Only by taking in what is new does a merge find late records, or a cluster tell of cleaning.
	if len(s.spec.Parts) > 1 || s.costly() {
		if _, err := text.Size(ctx); err != nil {
			return false
		}
	}
	return text.Current()
}

// hold returns the text, which is nil if it is not open and may not be opened.
// Unless it is nil, a release must follow.
func (s *seekable) hold(ctx context.Context, mayOpen bool) (*view.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.text == nil {
		if !mayOpen {
			return nil, nil
		}
		// Opening may download, which must not hold up stat.
		s.mu.Unlock()
		text, err := view.Open(ctx, s.spec)
		s.mu.Lock()
		switch {
		case err != nil:
			return nil, err
		case s.text == nil:
			s.text = text
		default:
			text.Close()
		}
	}
	s.users++
	return s.text, nil
}

func (s *seekable) release() {
	s.mu.Lock()
	s.users--
	s.mu.Unlock()
	if s.costly() {
		s.Close() // or it would pin its share of the cache
	}
}

// Close lets go of the text unless it is in use. A later call opens it again.
func (s *seekable) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.text != nil && s.users == 0 {
		s.text.Close()
		s.text = nil
	}
}

func (s *seekable) Stat(ctx context.Context) (Stat, error) {
	s.mu.Lock()
	measure := !s.costly() || !s.tooLarge && s.users > 0
	s.mu.Unlock()
	if measure {
		text, stat, err := s.measure(ctx, !s.costly())
		if text != nil {
			s.release()
			return stat, nil
		}
		if err != nil && !errors.Is(err, fault.Unseekable) {
			return Stat{}, err
		}
	}
	return s.estimate(ctx)
}

// measure holds the text, as hold does, and finds its true size.
func (s *seekable) measure(ctx context.Context, mayOpen bool) (*view.File, Stat, error) {
	var now view.Spec
	if s.costly() || s.file.records.to != nil && !s.file.records.single {
		var err error
		if now, err = asOfNow(ctx, s.spec); err != nil {
			return nil, Stat{}, err
		}
	}
	text, err := s.hold(ctx, mayOpen)
	var size int64
	if text != nil {
		if size, err = text.Size(ctx); err != nil {
			s.release()
			text = nil
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tooLarge = errors.Is(err, fault.Unseekable)
	if text == nil {
		return nil, Stat{}, err
	}
	s.measured, s.measuredBytes = now.Parts, size
	s.setSize(ctx, size)
	reached := func(a, b view.Part) bool { return a.To == b.To }
	s.stat.Final = !s.costly() && (s.file.records.single || slices.EqualFunc(now.Parts, s.spec.Parts, reached))
	return text, s.stat, nil
}

// estimate guesses only what lies beyond the last true size.
func (s *seekable) estimate(ctx context.Context) (Stat, error) {
	now, err := asOfNow(ctx, s.spec)
	if err != nil {
		return Stat{}, err
	}
	s.mu.Lock()
	size, measured := s.measuredBytes, s.measured
	s.mu.Unlock()
	grown := func(then, now view.Part) bool { return then.From == now.From && then.To <= now.To }
	if !slices.EqualFunc(measured, now.Parts, grown) {
		size, measured = 0, nil
	}
	for i, part := range now.Parts {
		if measured != nil {
			part.From = measured[i].To
		}
		if part.From == part.To {
			continue
		}
		bytes, err := part.Partition.EstimateBytes(ctx, part.From, part.To)
		if err != nil {
			return Stat{}, err
		}
		size += bytes
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tooLarge {
		// wc -c takes any other size on trust.
		const page = 64 << 10
		size = (max(size, s.stat.Size, 1) + page - 1) / page * page
	}
	s.setSize(ctx, size)
	return s.stat, nil
}

// setSize dates each change by when it was first seen, since timestamps may run backwards.
func (s *seekable) setSize(ctx context.Context, size int64) {
	switch {
	case s.stat.Modified.IsZero():
		s.stat.Modified = s.firstModified(ctx)
	case size != s.stat.Size:
		s.stat.Modified = s.file.tree.opts.Now()
	}
	s.stat.Size = size
}

// firstModified is the newest timestamp where that is cheap to know and belongs to the view.
func (s *seekable) firstModified(ctx context.Context) time.Time {
	modified := s.file.Created()
	for _, part := range s.spec.Parts {
		if s.costly() || part.To != engine.NoEnd {
			break
		}
		if status, err := part.Partition.Status(ctx); err == nil && status.LastTimestamp > modified.UnixMilli() {
			modified = time.UnixMilli(min(status.LastTimestamp, s.file.tree.opts.Now().UnixMilli()))
		}
	}
	return modified
}

func (s *seekable) Open(ctx context.Context, mode OpenMode) (Handle, error) {
	if mode.Write {
		return Handle{}, s.file.errNotWritable()
	}
	s.mu.Lock()
	before := s.stat.Size
	s.mu.Unlock()
	text, stat, err := s.measure(ctx, true)
	if errors.Is(err, fault.Unseekable) {
		return s.openFrontToBack(ctx, err)
	}
	if err != nil {
		return Handle{}, err
	}
	reader := &cursor{content: s, text: text, cursor: text.NewCursor(), size: stat.Size, endsOwed: 1}
	// A cluster's cache keeps what lies around one reading position, and lanes would have several.
	if s.file.tree.traits.Folder != "" {
		reader.ahead = text.NewAhead(&s.file.tree.spareCores)
	}
	return Handle{Reader: reader, Resized: s.costly() && stat.Size != before}, nil
}

func (s *seekable) openFrontToBack(ctx context.Context, cause error) (Handle, error) {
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
