package view

import (
	"context"
	"sync"
	"sync/atomic"

	"topicfs/internal/source"
)

// File is a view with a true size, whose bytes never shift. It is safe for concurrent use.
type File struct {
	spec Spec

	growing sync.Mutex // held through a Size, which may wait for a disk or a broker
	ends    []partEnd  // in step with parts
	history *history   // nil unless the layout is being saved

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
	rank, number int
}

// partEnd is where the records that the file includes of a part end.
type partEnd struct {
	location
	latest int64 // no timestamp among them is above it
}

// Open pins a view's records, and measures those that are there.
func Open(ctx context.Context, spec Spec) (*File, error) {
	f := &File{spec: spec}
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
		f.history.add(f.layout.size, arrived, inOrder, f.ends)
		f.mu.Lock()
		f.layout.add(arrived, inOrder)
		f.mu.Unlock()
	}
	return f.layout.size, nil
}

func (f *File) pinNewParts(ctx context.Context) error {
	for _, part := range f.spec.partsAfter(len(f.parts)) {
		r, err := part.Records().OpenRange(ctx, part.From, part.To, f.spec.Format.Measure(part.Number))
		if err != nil {
			return err
		}
		f.ends = append(f.ends, partEnd{location: location{offset: r.Start()}})
		f.mu.Lock()
		f.parts = append(f.parts, &pinnedPart{Range: r, rank: len(f.parts), number: part.Number})
		f.mu.Unlock()
	}
	return nil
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
	return &partReader{rank: p.rank, number: p.number, scan: scanRange(p.Range)}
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
	// markBytes is for each mark and each span of a part with a window.
	markBytes = 24
)

// Footprint is about how much memory the file takes, as of its last Size.
func (f *File) Footprint() int { return int(f.footprint.Load()) }

func footprintOf(r source.Range) int {
	if filtered, ok := r.(*windowRange); ok {
		return footprintOf(filtered.Range) + markBytes*(len(filtered.marks)+len(filtered.spans))
	}
	if pinning, ok := r.(interface{ Segments() int }); ok {
		return PartBytes + segmentBytes*pinning.Segments()
	}
	return PartBytes
}
