package view

import (
	"context"
	"math"

	"topicfs/internal/base/savestate"
)

// recentBytes is how much of a growth's end is kept step by step, and not summarized. If cleaning has
// changed older records, a successor can still serve the bytes after any step that it finds intact.
const recentBytes = 32 << 10

// growth is how a file has grown, saved so that a successor can give the same bytes at the
// same positions. It is the Spec's offsets, a summary, and then one step for each time that it grew.
type growth struct {
	record    *savestate.Record
	log       savestate.Encoder
	specBytes int
	compactAt int // the length of log at which older steps are summarized
	scratch   step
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

func (s *step) fields(c savestate.Codec) {
	savestate.Int(c, &s.start)
	c.Bool(&s.inOrder)
	for i := range savestate.Len(c, &s.extents) {
		e := &s.extents[i]
		savestate.Int(c, &e.rank)
		savestate.Int(c, &e.from.offset)
		savestate.Int(c, &e.from.position)
		savestate.Int(c, &e.to.offset)
		savestate.Int(c, &e.to.position)
		savestate.Int(c, &e.to.latest)
	}
}

// SaveTo keeps the file's layout in a record from now on, or with nil stops that.
func (f *File) SaveTo(record *savestate.Record) {
	f.growing.Lock()
	defer f.growing.Unlock()
	switch {
	case record == nil:
		f.growth = nil
	case f.growth != nil:
	default:
		g, spec := &growth{record: record}, f.grown
		spec.fields(g.log.Codec())
		g.specBytes = len(g.log)
		g.summarize(f.layout, f.ends)
		g.saveAll()
		f.growth = g
	}
}

// replaceSpec saves partitions that were added. Among several topics, a successor could not tell their ranks by itself.
func (g *growth) replaceSpec(spec Spec) {
	if g == nil {
		return
	}
	steps := g.log[g.specBytes:]
	g.log = nil
	spec.fields(g.log.Codec())
	g.specBytes, g.log = len(g.log), append(g.log, steps...)
	g.saveAll()
}

func (g *growth) saveAll() {
	g.compactAt = 2*len(g.log) + 2*recentBytes
	g.record.Fields()
	g.record.Save(g.log)
}

// add saves a step. It must be called before anyone is told the new size, or a successor might not honour that.
func (g *growth) add(start int64, arrived []extent, inOrder bool, ends []partEnd) {
	if g == nil {
		return
	}
	saved := len(g.log)
	g.encode(start, inOrder, arrived, ends)
	if len(g.log) > g.compactAt {
		g.compact()
		return
	}
	g.record.Fields()
	g.record.Extend(0, saved, g.log)
}

func (g *growth) encode(start int64, inOrder bool, extents []extent, ends []partEnd) {
	g.scratch = step{start, inOrder, g.scratch.extents[:0]}
	for _, e := range extents {
		g.scratch.extents = append(g.scratch.extents, stepExtent{e.part.rank, e.from, partEnd{e.to, ends[e.part.rank].latest}})
	}
	g.scratch.fields(g.log.Codec())
}

// summarize adds one step for each merge run, and one for the ends.
func (g *growth) summarize(runs layout, ends []partEnd) {
	for _, run := range runs.list {
		g.encode(run.start, false, run.extents, ends)
	}
	all := make([]extent, len(ends))
	for rank, end := range ends {
		all[rank] = extent{part: &pinnedPart{rank: rank}, from: end.location, to: end.location}
	}
	g.encode(noPosition, false, all, ends)
}

// compact replaces the older steps by their outcome.
func (g *growth) compact() {
	steps := savestate.Decoder(g.log[g.specBytes:])
	var older replay
	for len(steps) > recentBytes {
		g.scratch.fields(steps.Codec())
		older.apply(g.scratch)
	}
	g.log = append(savestate.Encoder{}, g.log[:g.specBytes]...)
	g.summarize(older.layout, older.ends)
	g.log = append(g.log, steps...)
	g.saveAll()
}

// Restore opens a file with the layout that a predecessor saved in a record, and goes on saving
// there. spec gives the topics and the key. Bytes that cleaning has changed read as fault.Stale.
func Restore(ctx context.Context, spec Spec, record *savestate.Record) (*File, error) {
	_, log := record.Load()
	steps := savestate.Decoder(log)
	known := spec.Parts
	spec.fields(steps.Codec())
	if err := spec.findPartitions(known); err != nil {
		return nil, err
	}
	f := &File{spec: spec, grown: spec}
	f.growth = &growth{record: record, log: log, specBytes: len(log) - len(steps), compactAt: len(log) + 2*recentBytes}
	var saved replay
	anchors := map[int][]partEnd{}
	for len(steps) > 0 {
		var s step
		s.fields(steps.Codec())
		saved.apply(s)
		for _, e := range s.extents {
			if anchors[e.rank] == nil && e.from.position == 0 {
				anchors[e.rank] = []partEnd{{e.from, math.MinInt64}}
			}
			anchors[e.rank] = append(anchors[e.rank], e.to)
		}
	}
	parts := spec.withAdded()
	if len(parts) < len(saved.parts) {
		return nil, errChanged()
	}
	for rank, part := range saved.parts {
		r, err := reopen(ctx, parts[rank], spec.Measure(parts[rank]), anchors[rank])
		if err != nil {
			f.Close()
			return nil, err
		}
		part.Range, part.topic, part.number = r, parts[rank].Topic, parts[rank].Number
		f.parts = append(f.parts, part)
	}
	f.layout, f.ends = saved.layout, saved.ends
	return f, nil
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
