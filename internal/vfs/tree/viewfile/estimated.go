package viewfile

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/view"
)

// estimated is the content of a view that is costly to measure. It keeps its text
// only while it is open, so as not to pin the cache, and otherwise estimates its size.
type estimated struct {
	*seekable
	tooLarge atomic.Bool // for the cache, when last tried
	measured atomic.Pointer[measurement]

	streams          atomic.Int32 // the handles that read from front to back
	sampledExpansion atomic.Int64 // set before the first of them
}

// measurement is what a view covers at one time, and its true size once that is known.
type measurement struct {
	parts       []view.Part
	truncations int64
	size        int64
}

// rest returns how many bytes of a view the measurement still accounts for, and the offsets that it does not. m may be nil.
func (m *measurement) rest(now *measurement) (size int64, rest []view.Part) {
	grown := func(then, now view.Part) bool {
		return then.From == now.From && then.To <= now.To && then.Filter == now.Filter
	}
	if m == nil || m.truncations != now.truncations || !slices.EqualFunc(m.parts, now.parts, grown) {
		return 0, now.parts
	}
	rest = slices.Clone(now.parts)
	for i := range rest {
		rest[i].From = m.parts[i].To
	}
	return m.size, rest
}

// shows is false of an open text while a partition is offline, since checking it would wait for the broker.
// Its readers keep it, and the lookup gets a new content.
func (s *estimated) shows(ctx context.Context, spec view.Spec) bool {
	if s.text.Load() != nil {
		if offline, err := anyOffline(ctx, spec.Parts); offline || err != nil {
			return false
		}
	}
	return s.seekable.shows(ctx, spec)
}

// Stat gives the true size if the text is open and fits the cache. Otherwise it guesses only what lies beyond
// the last true size. With a partition offline it gives the largest estimate rather than wait, so that ls -l works.
// Under ExactSizes it never guesses: it fetches the text into the cache, or streams and counts it if it does not fit.
func (s *estimated) Stat(ctx context.Context) (vfs.Stat, error) {
	size, err := s.size(ctx, s.file.files.exactSizes)
	if err != nil {
		return vfs.Stat{}, err
	}
	return s.record(size, false, s.file.Created), nil
}

func (s *estimated) size(ctx context.Context, exact bool) (int64, error) {
	if !exact && s.text.Load() == nil && s.streams.Load() == 0 {
		if offline, err := anyOffline(ctx, s.spec.Parts); offline || err != nil {
			return maxEstimate, err
		}
	}
	s.users.RLock()
	defer s.Close()
	defer s.users.RUnlock()
	spec, err := asOfNow(ctx, s.spec)
	if err != nil {
		return 0, err
	}
	now := &measurement{parts: spec.Parts}
	if now.truncations, err = truncations(ctx, now.parts); err != nil {
		return 0, err
	}
	if (exact || s.text.Load() != nil) && !s.tooLarge.Load() {
		if now.size, err = s.measure(ctx); err == nil {
			s.measured.Store(now)
			return now.size, nil
		} else if !errors.Is(err, fault.Unseekable) {
			return 0, err
		}
		s.tooLarge.Store(true)
	}
	known, rest := s.measured.Load().rest(now)
	if !exact {
		return s.estimate(ctx, known, rest)
	}
	more, err := sum(ctx, rest, s.count)
	now.size = known + more
	if err == nil {
		s.measured.Store(now)
	}
	return now.size, err
}

// estimate adds a guess for the rest to a size that is known.
func (s *estimated) estimate(ctx context.Context, size int64, rest []view.Part) (int64, error) {
	stored, err := sum(ctx, rest, storedBytes)
	expansion := int64(maxExpansion)
	if s.streams.Load() > 0 {
		// Programs that read a whole file allocate its size as soon as they have opened it.
		expansion = s.sampledExpansion.Load()
	}
	size += overestimate(stored, expansion)
	if s.tooLarge.Load() {
		const page = 64 << 10 // wc -c trusts the size from stat unless it is a multiple of the page size
		size = (size/page + 1) * page
	}
	return size, err
}

func (s *estimated) count(ctx context.Context, part view.Part) (int64, error) {
	found, err := readSizes(ctx, part, s.spec.Measure(part), math.MaxInt64)
	return found.text, err
}

func (s *estimated) Open(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	defer s.Close()
	handle, err := s.seekable.Open(ctx, mode)
	if errors.Is(err, fault.Unseekable) {
		s.tooLarge.Store(true)
		return s.openFrontToBack(ctx, mode, err)
	} else if err != nil {
		return vfs.Handle{}, err
	}
	s.tooLarge.Store(false)
	reader := handle.Reader.(*cursor)
	s.mu.Lock()
	resized := reader.size != s.stat.Size
	s.mu.Unlock()
	_, _ = s.Stat(ctx)                                       // to keep the true size; a failure only leaves the estimate
	reader.onClose = func() { s.users.RUnlock(); s.Close() } // the last reader unpins the text
	return vfs.Handle{Reader: reader, Resized: resized}, nil
}

func (s *estimated) openFrontToBack(ctx context.Context, mode vfs.OpenMode, cause error) (vfs.Handle, error) {
	if s.sampledExpansion.Load() == 0 {
		expansion, err := sampleExpansion(ctx, s.spec)
		if err != nil {
			return vfs.Handle{}, err
		}
		s.sampledExpansion.Store(expansion)
	}
	reader, err := openStream(ctx, s.spec, false, s.file.limits(mode.User))
	if err != nil {
		return vfs.Handle{}, err
	}
	return s.frontToBackHandle(reader, cause), nil
}

func (s *estimated) frontToBackHandle(reader *streamReader, cause error) vfs.Handle {
	narrower := strings.SplitN(s.file.Path(), "/", 2)[0] + "/time/-15m"
	if len(s.spec.Parts) == 1 {
		narrower = s.file.PartitionPath(s.spec.Parts[0].Number) + "/offset/-1000"
	}
	reader.refusal = fault.Unseekable.Errorf("this view can be read only from front to back: %w", cause).
		Remedy("use cat or grep, a narrower view such as %s, or a larger --cache-bytes", narrower)
	s.streams.Add(1)
	reader.onClose = func() { s.streams.Add(-1) }
	return vfs.Handle{Reader: reader}
}

func (s *estimated) Footprint() int {
	if s.streams.Load() > 0 {
		return len(s.spec.Parts) * view.PartBytes
	}
	return s.seekable.Footprint()
}

func (s *estimated) Reopen(ctx context.Context, saved vfs.SavedHandle) (vfs.Handle, error) {
	if fields, _ := saved.Place.Load(); fields == nil {
		return reopenCursor(ctx, s, saved)
	}
	reader, err := s.file.reopenStream(ctx, saved)
	if err != nil {
		return vfs.Handle{}, err
	}
	s.tooLarge.Store(true)
	s.sampledExpansion.CompareAndSwap(0, maxExpansion)
	return s.frontToBackHandle(reader, fault.Unseekable), nil
}

// anyOffline reports soon whether measuring some parts would have to wait for a broker to come back.
func anyOffline(ctx context.Context, parts []view.Part) (bool, error) {
	for _, part := range parts {
		if p, ok := part.Partition.(source.Replicated); ok {
			if offline, err := p.Offline(ctx); offline || err != nil {
				return offline, err
			}
		}
	}
	return false, nil
}

// truncations returns a number that grows whenever offsets of some parts may have gone to other records.
func truncations(ctx context.Context, parts []view.Part) (total int64, err error) {
	for _, part := range parts {
		if p, ok := part.Partition.(source.Replicated); ok {
			count, err := p.Truncations(ctx)
			if err != nil {
				return 0, err
			}
			total += count
		}
	}
	return total, nil
}
