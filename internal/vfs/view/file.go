package view

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/cores"
	"topicfs/internal/source"
)

// File is a view with a true size, whose bytes never shift. It is safe for concurrent use.
type File struct {
	spec Spec

	growing sync.Mutex // held through a Size, which may wait for a disk or a broker
	grown   Spec       // spec with the partitions that were added since, in the order of their ranks
	ends    []partEnd  // in step with parts
	growth  *growth    // nil unless the layout is being saved

	footprint atomic.Int64

	mu     sync.Mutex
	parts  []*pinnedPart
	layout layout

	// hasLargeRecords stops the rendering ahead, for which each worker would hold a copy of such a record.
	hasLargeRecords atomic.Bool
}

// pinnedPart is one part's records.
type pinnedPart struct {
	source.Range
	rank, topic, number int
}

// partEnd is where the records that the file includes of a part end.
type partEnd struct {
	location
	latest int64 // no timestamp among them is above it
}

// Open pins a view's records, and measures those that are there.
func Open(ctx context.Context, spec Spec) (*File, error) {
	f := &File{spec: spec, grown: spec}
	if _, err := f.Size(ctx); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Spec is what the file shows.
func (f *File) Spec() Spec { return f.spec }

// Size adds the records that have arrived, and returns the size of the whole.
func (f *File) Size(ctx context.Context) (int64, error) {
	f.growing.Lock()
	defer f.growing.Unlock()
	if err := f.pinNewParts(ctx); err != nil {
		return 0, err
	}
	var arrived []extent
	footprint := 0
	for i, part := range f.parts {
		end, size, err := part.Grow(ctx)
		if err != nil {
			return 0, err
		}
		footprint += footprintOf(part.Range)
		if size > f.ends[i].position {
			arrived = append(arrived, extent{part: part, from: f.ends[i].location, to: location{end, size}})
		} else {
			f.ends[i].offset = end
		}
	}
	f.footprint.Store(int64(footprint))
	if len(arrived) > 0 {
		inOrder := f.followsInOrder(ctx, arrived)
		for _, s := range arrived {
			f.ends[s.part.rank] = partEnd{location: s.to, latest: s.part.TimestampBound()}
		}
		f.growth.add(f.layout.size, arrived, inOrder, f.ends)
		f.mu.Lock()
		f.layout.add(arrived, inOrder)
		f.mu.Unlock()
	}
	return f.layout.size, nil
}

func (f *File) pinNewParts(ctx context.Context) error {
	if parts := f.grown.withAdded(); len(parts) > len(f.grown.Parts) {
		f.grown.Parts = parts
		f.growth.replaceSpec(f.grown)
	}
	parts := f.grown.Parts[len(f.parts):]
	if len(parts) == 0 {
		return nil
	}
	ranges, err := f.spec.openRanges(ctx, parts)
	for i, r := range ranges {
		f.ends = append(f.ends, partEnd{location: location{offset: r.Start()}})
		f.mu.Lock()
		f.parts = append(f.parts, &pinnedPart{Range: r, rank: len(f.parts), topic: parts[i].Topic, number: parts[i].Number})
		f.mu.Unlock()
	}
	return err
}

// openRanges opens all or none. A search for a key reads much, so it takes several parts at a time.
func (s *Spec) openRanges(ctx context.Context, parts []Part) (ranges []source.Range, err error) {
	ranges = make([]source.Range, len(parts))
	open := func(i int) (err error) {
		ranges[i], err = parts[i].Records().OpenRange(ctx, parts[i].From, parts[i].To, s.Measure(parts[i]))
		return err
	}
	if s.Key == "" {
		for i := 0; i < len(parts) && err == nil; i++ {
			err = open(i)
		}
	} else {
		var all errgroup.Group
		all.SetLimit(cores.Count)
		for i := range parts {
			all.Go(func() error { return open(i) })
		}
		err = all.Wait()
	}
	if err == nil {
		return ranges, nil
	}
	for _, r := range ranges {
		if r != nil {
			r.Close()
		}
	}
	return nil, err
}

// followsInOrder reports whether a merge of everything would also put the new records
// after all the old ones. If not, they need a merge run of their own.
func (f *File) followsInOrder(ctx context.Context, arrived []extent) bool {
	last, runnerUp := -1, -1 // the parts whose records end the merge so far
	for i, t := range f.ends {
		switch {
		case t.position == 0:
		case last < 0 || t.latest >= f.ends[last].latest:
			last, runnerUp = i, last
		case runnerUp < 0 || t.latest >= f.ends[runnerUp].latest:
			runnerUp = i
		}
	}
	for _, s := range arrived {
		rival := last
		if rival == s.part.rank {
			rival = runnerUp
		}
		if rival < 0 {
			continue
		}
		first, err := s.part.timestampAt(ctx, s.from.offset, s.to.offset)
		if latest := f.ends[rival].latest; err != nil || first < latest || (first == latest && s.part.rank < rival) {
			return false
		}
	}
	return true
}

// Current reports whether a fresh Open of the same Spec would start with the bytes
// included so far. It would not after cleaning, nor once records have arrived that
// a fresh merge would put earlier; call Size first to take those into account.
func (f *File) Current() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, part := range f.parts {
		if !part.Current() {
			return false
		}
	}
	return len(f.layout.list) <= 1
}

// Close unpins the records. Close the file's cursors first.
func (f *File) Close() {
	f.growing.Lock()
	defer f.growing.Unlock()
	for _, part := range f.parts {
		part.Close()
	}
}

func (f *File) knownSize() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.layout.size
}

func (f *File) runAt(position int64) (mergeRun, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.layout.at(position)
}

func (p *pinnedPart) newReader() *partReader {
	return &partReader{rank: p.rank, topic: p.topic, number: p.number, scan: scanRange(p.Range)}
}

// timestampAt returns the timestamp of the first record in [from, to).
func (p *pinnedPart) timestampAt(ctx context.Context, from, to int64) (int64, error) {
	s := p.newReader()
	defer s.release()
	s.next, s.end = from, to
	err := s.load(ctx)
	return s.timestamp, err
}

// These are roughly the bytes of bookkeeping, as a heap profile shows them.
const (
	// PartBytes is for each part of a File with a Cursor, or of a Stream.
	PartBytes = 512
	// segmentBytes is for each segment that a File pins.
	segmentBytes = 128
	// markBytes is for each mark and each span of a part with a filter.
	markBytes = 24
)

// Footprint is about how much memory the file takes, as of its last Size.
func (f *File) Footprint() int { return int(f.footprint.Load()) }

func footprintOf(r source.Range) int {
	if filtered, ok := r.(*filteredRange); ok {
		found := filtered.found.Load()
		return footprintOf(filtered.Range) + markBytes*(len(found.marks)+len(found.spans))
	}
	if pinning, ok := r.(interface{ Segments() int }); ok {
		return PartBytes + segmentBytes*pinning.Segments()
	}
	return PartBytes
}
