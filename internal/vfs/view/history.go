package view

import (
	"topicfs/internal/base/savestate"
)

// recentBytes is how much of a history's end is never summed up. Each step in it is a place
// from which a successor can go on, should cleaning have taken what lies before.
const recentBytes = 32 << 10

// history is how a file has grown, saved so that a successor can give the same bytes at the
// same positions. It is the Spec's offsets, a summary, and then one step for each growth.
type history struct {
	record    *savestate.Record
	log       savestate.Encoder
	specBytes int
	sumUpAt   int
}

// step is some extents that were put at a position. At noPosition they only say where the parts end.
type step struct {
	start   int64
	inOrder bool
	extents []stepExtent
}

const noPosition = -1

type stepExtent struct {
	rank int
	from location
	to   partEnd
}

// SaveTo keeps the file's layout in a record from now on, or with nil stops that.
func (f *File) SaveTo(record *savestate.Record) {
	f.growing.Lock()
	defer f.growing.Unlock()
	switch {
	case record == nil:
		f.history = nil
	case f.history != nil:
	default:
		h := &history{record: record}
		f.spec.encode(&h.log, f.spec.Parts)
		h.specBytes = len(h.log)
		h.summarize(f.layout, f.ends)
		h.saveAll()
		f.history = h
	}
}

func (h *history) saveAll() {
	h.sumUpAt = 2*len(h.log) + 2*recentBytes
	h.record.Fields()
	h.record.Save(h.log)
}

// add comes before the size that it leads to is given to anyone.
func (h *history) add(start int64, arrived []extent, inOrder bool, ends []partEnd) {
	if h == nil {
		return
	}
	saved := len(h.log)
	h.encode(start, inOrder, arrived, ends)
	if len(h.log) > h.sumUpAt {
		h.sumUp()
		return
	}
	h.record.Fields()
	h.record.Extend(0, saved, h.log)
}

func (h *history) encode(start int64, inOrder bool, extents []extent, ends []partEnd) {
	h.log.Int(start)
	h.log.Bool(inOrder)
	h.log.Int(int64(len(extents)))
	for _, e := range extents {
		for _, n := range [...]int64{int64(e.part.rank), e.from.offset, e.from.position, e.to.offset, e.to.position, ends[e.part.rank].latest} {
			h.log.Int(n)
		}
	}
}

func decodeStep(d *savestate.Decoder) step {
	s := step{start: d.Int(), inOrder: d.Bool()}
	for range d.Count() {
		s.extents = append(s.extents, stepExtent{int(d.Int()), location{d.Int(), d.Int()}, partEnd{location{d.Int(), d.Int()}, d.Int()}})
	}
	return s
}

// summarize adds one step for each merge run, and one for the ends.
func (h *history) summarize(runs layout, ends []partEnd) {
	for _, run := range runs.list {
		h.encode(run.start, false, run.extents, ends)
	}
	all := make([]extent, len(ends))
	for rank, end := range ends {
		all[rank] = extent{part: &pinnedPart{rank: rank}, from: end.location, to: end.location}
	}
	h.encode(noPosition, false, all, ends)
}

// sumUp replaces the older steps by their outcome.
func (h *history) sumUp() {
	steps := savestate.Decoder(h.log[h.specBytes:])
	var older replay
	for len(steps) > recentBytes {
		older.apply(decodeStep(&steps))
	}
	h.log = append(savestate.Encoder{}, h.log[:h.specBytes]...)
	h.summarize(older.layout, older.ends)
	h.log = append(h.log, steps...)
	h.saveAll()
}

// replay is the outcome of some steps. Its parts have no Range yet.
type replay struct {
	layout layout
	parts  []*pinnedPart
	ends   []partEnd
}

func (r *replay) apply(s step) {
	var extents []extent
	for _, e := range s.extents {
		for len(r.parts) <= e.rank {
			r.parts, r.ends = append(r.parts, &pinnedPart{rank: len(r.parts)}), append(r.ends, partEnd{})
		}
		r.ends[e.rank] = e.to
		extents = append(extents, extent{part: r.parts[e.rank], from: e.from, to: e.to.location})
	}
	switch l := &r.layout; s.start {
	case noPosition:
	case l.size:
		l.add(extents, s.inOrder)
	default: // the runs before it are forgotten
		l.size, l.lateExtents = s.start+sizeOf(extents), l.lateExtents+len(extents)
		l.list = append(l.list, mergeRun{start: s.start, end: l.size, extents: extents})
	}
}
