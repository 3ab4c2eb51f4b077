package view

import (
	"context"
	"math"
	"slices"
	"sort"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/source"
)

// The bits of a saved spec's first field.
const (
	savedAllPartitions = 1 << iota
	savedWindows       // each part's offsets are followed by its window
)

func (s *Spec) encode(e *savestate.Encoder, parts []Part) {
	var flags int64
	if s.AllPartitions {
		flags |= savedAllPartitions
	}
	if slices.ContainsFunc(parts, func(p Part) bool { return p.Window != batch.Window{} }) {
		flags |= savedWindows
	}
	e.Int(flags)
	e.Bool(s.EndAtOpen)
	e.Int(int64(len(parts)))
	for _, part := range parts {
		e.Int(int64(part.Number))
		e.Int(part.From)
		e.Int(part.To)
		if flags&savedWindows != 0 {
			e.Int(part.Window.From)
			e.Int(part.Window.To)
		}
	}
}

// decode fills in the saved offsets. A part that the spec has already keeps its Partition.
func (s *Spec) decode(d *savestate.Decoder) (err error) {
	flags := d.Int()
	s.AllPartitions, s.EndAtOpen = flags&savedAllPartitions != 0, d.Bool()
	parts := make([]Part, d.Count())
	for i := range parts {
		parts[i] = Part{Number: int(d.Int()), From: d.Int(), To: d.Int()}
		if flags&savedWindows != 0 {
			parts[i].Window = batch.Window{From: d.Int(), To: d.Int()}
		}
		if i < len(s.Parts) {
			parts[i].Partition = s.Parts[i].Partition
		} else if parts[i].Partition, err = s.Topic.Partition(parts[i].Number); err != nil {
			return err
		}
	}
	s.Parts = parts
	return nil
}

// Spec is what the file shows.
func (f *File) Spec() Spec { return f.spec }

// Restore opens a file with the layout that a predecessor saved in a record, and goes on saving
// there. spec gives the topic and the format. Bytes that cleaning has changed read as fault.Stale.
func Restore(ctx context.Context, spec Spec, record *savestate.Record) (*File, error) {
	_, log := record.Load()
	steps := savestate.Decoder(log)
	if err := spec.decode(&steps); err != nil {
		return nil, err
	}
	f := &File{spec: spec, history: &history{record: record, log: log, specBytes: len(log) - len(steps), sumUpAt: len(log) + 2*recentBytes}}
	var saved replay
	anchors := map[int][]partEnd{}
	for len(steps) > 0 {
		s := decodeStep(&steps)
		saved.apply(s)
		for _, e := range s.extents {
			if anchors[e.rank] == nil && e.from.position == 0 {
				anchors[e.rank] = []partEnd{{e.from, math.MinInt64}}
			}
			anchors[e.rank] = append(anchors[e.rank], e.to)
		}
	}
	parts, err := spec.partsAfter(0)
	if err == nil && len(parts) < len(saved.parts) {
		err = errChanged()
	}
	for rank := 0; err == nil && rank < len(saved.parts); rank++ {
		part := saved.parts[rank]
		part.number = parts[rank].Number
		if part.Range, err = reopen(ctx, parts[rank], spec.Format.Measure(part.number), anchors[rank]); err == nil {
			f.parts = append(f.parts, part)
		}
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	f.layout, f.ends = saved.layout, saved.ends
	return f, nil
}

func errChanged() error {
	return fault.Stale.Errorf("cleaning changed these records, and the server that still had them was replaced").Remedy("open the file again")
}

// reopen gives a part the positions that it had. anchors is places in it that were once its end,
// in order. Cleaning only removes records, so where the text from an anchor to the last one has
// the size that it had, it has the same bytes.
func reopen(ctx context.Context, part Part, measure batch.Measure, anchors []partEnd) (source.Range, error) {
	if len(anchors) == 0 {
		anchors = []partEnd{{location{offset: part.From}, math.MinInt64}}
	}
	origin, last := anchors[0], anchors[len(anchors)-1]
	r, err := part.Records().OpenRange(ctx, origin.offset, part.To, measure)
	if err != nil {
		return nil, err
	}
	end, _, err := r.Grow(ctx)
	if err == nil && (end < last.offset || r.Start() > last.offset) {
		err = errChanged()
	}
	var shift int64
	if err == nil {
		shift, err = r.PositionOf(ctx, last.offset)
		shift = last.position - shift
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	anchors = slices.DeleteFunc(anchors, func(a partEnd) bool { return a.offset < r.Start() })
	first := anchors[sort.Search(len(anchors)-1, func(i int) bool {
		position, err := r.PositionOf(ctx, anchors[i].offset)
		return err == nil && position+shift == anchors[i].position
	})]
	if first.position == 0 && shift == 0 && first.offset == origin.offset {
		return r, nil
	}
	return &cleanedRange{Range: r, first: first, shift: shift}, nil
}

// cleanedRange is a range of which only the records from first on are as they were.
type cleanedRange struct {
	source.Range
	first partEnd
	shift int64
}

func (r *cleanedRange) Current() bool { return false }

func (r *cleanedRange) Grow(ctx context.Context) (end, size int64, err error) {
	end, size, err = r.Range.Grow(ctx)
	return end, size + r.shift, err
}

func (r *cleanedRange) RecordAt(ctx context.Context, position int64) (offset, start int64, err error) {
	if position < r.first.position {
		return 0, 0, errChanged()
	}
	offset, start, err = r.Range.RecordAt(ctx, position-r.shift)
	return max(offset, r.first.offset), start + r.shift, err
}

func (r *cleanedRange) PositionOf(ctx context.Context, offset int64) (int64, error) {
	if offset < r.first.offset {
		return 0, errChanged()
	}
	position, err := r.Range.PositionOf(ctx, offset)
	return position + r.shift, err
}

func (r *cleanedRange) OffsetForTime(ctx context.Context, from, to, timestamp int64) (int64, error) {
	if from < r.first.offset && timestamp <= r.first.latest {
		return 0, errChanged() // the answer may be one of the records that are gone
	}
	return r.Range.OffsetForTime(ctx, max(from, r.first.offset), to, timestamp)
}

func (r *cleanedRange) TimestampBound() int64 { return max(r.Range.TimestampBound(), r.first.latest) }

func (r *cleanedRange) Scan(from int64) source.Scanner {
	if from < r.first.offset {
		return changedScanner{}
	}
	return r.Range.Scan(from)
}

type changedScanner struct{}

func (changedScanner) Next(context.Context, int64) (batch.Batch, error) { return nil, errChanged() }
func (changedScanner) Close()                                           {}

// Unread is how much text the stream has rendered and not yet given out.
func (s *Stream) Unread() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.merger.text)
}

// Save adds the stream's offsets to the record's fields, and saves it with the
// given text followed by all that is Unread.
func (s *Stream) Save(record *savestate.Record, fields *savestate.Encoder, text []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	parts := make([]Part, len(s.parts))
	for i, p := range s.parts {
		if parts[i] = (Part{Number: p.number, From: p.next, To: p.part.To, Window: p.part.Window}); s.spec.EndAtOpen {
			parts[i].To = p.end
		}
	}
	large := s.merger.large
	if large.pieces != nil {
		parts[large.rank].From = large.offset
	}
	s.spec.encode(fields, parts)
	for _, n := range []int64{large.pieces.Len(), int64(large.rank), large.offset, large.size} {
		fields.Int(n)
	}
	record.Save(text, s.merger.text)
}

// RestoreStream goes on after all that a saved stream had rendered. spec gives the topic and the format.
func RestoreStream(ctx context.Context, spec Spec, fields *savestate.Decoder) (*Stream, error) {
	if err := spec.decode(fields); err != nil {
		return nil, err
	}
	// One that ends must not go on into partitions that were added since.
	spec.AllPartitions = spec.AllPartitions && !spec.EndAtOpen
	s, err := OpenStream(ctx, spec)
	if err != nil {
		return nil, err
	}
	for i, part := range spec.Parts {
		// Opening has skipped to the log's start. From the saved offset, the read fails instead.
		if p := s.parts[i]; p.next > part.From {
			p.release()
			p.next, p.end = part.From, max(p.end, min(part.From+1, part.To))
		}
	}
	if left := fields.Int(); left > 0 {
		large := largeLine{rank: int(fields.Int()), offset: fields.Int(), size: fields.Int()}
		if err := s.merger.resumeLarge(ctx, &s.parts[large.rank].partReader, large, left); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}
