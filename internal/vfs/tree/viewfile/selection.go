package viewfile

import (
	"context"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/source"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/view"
)

// selection says which records a view holds. It is all that sets log, offset/, time/
// and pending apart.
type selection struct {
	from   offsetResolver // nil for where the node's group has committed
	to     offsetResolver // nil if the view grows
	single bool           // whether the view is absent without its one record
	// window, unless nil, leaves out the records that are stamped outside it.
	window *batch.Window
	// last moves the start back by so many records of the merged partitions.
	last int64
}

// offsetResolver finds an offset in a partition.
type offsetResolver func(context.Context, source.Reader) (int64, error)

func atOffset(offset int64) offsetResolver {
	return func(context.Context, source.Reader) (int64, error) { return offset, nil }
}

func atTime(millis int64) offsetResolver {
	return func(ctx context.Context, p source.Reader) (int64, error) {
		offset, _, err := p.OffsetForTime(ctx, millis)
		return offset, err
	}
}

func atStart(ctx context.Context, p source.Reader) (int64, error) {
	start, _, err := p.Bounds(ctx)
	return start, err
}

func atEnd(ctx context.Context, p source.Reader) (int64, error) {
	_, end, err := p.Bounds(ctx)
	return end, err
}

// FindPosition reads earliest, latest or a time, and returns a part that starts there
// for each partition that a node covers. It reports false for any other text.
func FindPosition(ctx context.Context, at *node.Base, text string) (parts []view.Part, ok bool, err error) {
	var records selection
	switch millis, isTime := ParseTime(text, at.Env.Now()); {
	case isTime:
		records.from = atTime(millis)
	case strings.EqualFold(text, "earliest"):
		records.from = atStart
	case strings.EqualFold(text, "latest"):
		records.from = atEnd
	default:
		return nil, false, nil
	}
	spec, err := (&viewFile{Base: *at, records: records}).resolve(ctx)
	return spec.Parts, true, err
}

// resolve finds the view's offsets, as of now, in each partition that it covers.
func (v *viewFile) resolve(ctx context.Context) (view.Spec, error) {
	spec, records := v.unresolved(), v.records
	spec.AllPartitions = v.Partition == engine.AllPartitions && records.to == nil
	first, end := v.Partitions()
	var positions []engine.Position
	if records.from == nil {
		var err error
		if positions, err = v.Topic().Positions(ctx, v.Group, v.Partition); err != nil {
			return spec, err
		}
		end = first + len(positions)
	}
	spec.Parts = make([]view.Part, end-first)
	for i := range spec.Parts {
		if positions != nil {
			records.from = atOffset(positions[i].Next)
		}
		var err error
		if spec.Parts[i], err = records.in(ctx, v.Topic(), first+i); err != nil {
			return spec, err
		}
		// Narrowing reads some records, which a lookup must not do where that is costly.
		if records.window != nil && !v.Env.Traits.CostlySizes {
			if spec.Parts[i], err = view.Narrow(ctx, spec.Parts[i]); err != nil {
				return spec, err
			}
		}
	}
	return spec, view.MoveBack(ctx, spec.Parts, records.last)
}

func (s selection) in(ctx context.Context, topic *engine.Topic, number int) (part view.Part, err error) {
	part = view.Part{Number: number, To: source.NoEnd}
	if part.Partition, err = topic.Partition(number); err != nil {
		return part, err
	}
	if part.From, err = s.from(ctx, part.Partition); err != nil || s.to == nil {
		return part, err
	}
	if part.To, err = s.to(ctx, part.Partition); err != nil {
		return part, err
	}
	part.To = max(part.To, part.From)
	if s.window != nil {
		part.Window = *s.window
		if s.window.From == s.window.To {
			part.To = part.From
		}
	}
	if s.single {
		err = checkHasRecord(ctx, part)
	}
	return part, err
}

func checkHasRecord(ctx context.Context, part view.Part) error {
	start, stable, err := part.Partition.Bounds(ctx)
	if err != nil {
		return err
	}
	for _, err := range source.Records(ctx, part.Partition, max(part.From, start), min(part.To, stable)) {
		return err
	}
	return node.ErrAbsent()
}

// asOfNow returns spec cut to what its partitions retain now.
func asOfNow(ctx context.Context, spec view.Spec) (view.Spec, error) {
	parts := make([]view.Part, len(spec.Parts))
	for i, part := range spec.Parts {
		start, end, err := part.Partition.Bounds(ctx)
		if err != nil {
			return spec, err
		}
		part.From = max(part.From, start)
		part.To = max(min(part.To, end), part.From)
		parts[i] = part
	}
	spec.Parts, spec.AllPartitions = parts, false
	return spec, nil
}

func sameOffsets(a, b view.Part) bool {
	return a.From == b.From && a.To == b.To && a.Window == b.Window
}
