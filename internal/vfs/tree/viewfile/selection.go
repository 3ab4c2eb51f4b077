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

// selection says which records a view holds. It is all that sets log, offset/, time/,
// history/ and pending apart.
type selection struct {
	from   offsetResolver // nil for where the node's group has committed
	to     offsetResolver // nil if the view grows
	single bool           // whether the view is absent without its one record
	// window, unless nil, leaves out the records that are stamped outside it.
	window *batch.Window
	// key, unless it is empty, leaves out the records of all others.
	key string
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
	parts, err = records.partsOf(ctx, at, at.Topic())
	return parts, true, err
}

// resolve finds the view's offsets, as of now, in each partition that it covers.
func (v *viewFile) resolve(ctx context.Context) (view.Spec, error) {
	spec := v.unresolved()
	spec.AllPartitions = v.Partition == engine.AllPartitions && v.records.to == nil
	for i, topic := range v.Topics() {
		parts, err := v.records.partsOf(ctx, &v.Base, topic)
		if err != nil {
			return spec, err
		}
		for n := range parts {
			parts[n].Topic = i
		}
		spec.Parts = append(spec.Parts, parts...)
	}
	return spec, view.MoveBack(ctx, spec.Parts, v.records.last)
}

// partsOf returns a part for each partition that a node covers in one of its topics.
func (s selection) partsOf(ctx context.Context, at *node.Base, topic *engine.Topic) (parts []view.Part, err error) {
	first, end := at.Partitions(topic)
	var positions []engine.Position
	if s.from == nil {
		if positions, err = topic.Positions(ctx, at.Group, at.Partition); err != nil {
			return nil, err
		}
		end = first + len(positions)
	}
	parts = make([]view.Part, end-first)
	for i := range parts {
		if positions != nil {
			s.from = atOffset(positions[i].Next)
		}
		if parts[i], err = s.in(ctx, topic, first+i); err != nil {
			return nil, err
		}
		// Narrowing reads some records, which a lookup must not do where that is costly.
		if s.window != nil && !at.Env.Traits.CostlySizes {
			if parts[i], err = view.Narrow(ctx, parts[i]); err != nil {
				return nil, err
			}
		}
	}
	return parts, nil
}

func (s selection) in(ctx context.Context, topic *engine.Topic, number int) (part view.Part, err error) {
	part = view.Part{Number: number, To: source.NoEnd, Filter: batch.Filter{Key: s.key}}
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
		part.Filter.Window = *s.window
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
	return a.Topic == b.Topic && a.From == b.From && a.To == b.To && a.Filter == b.Filter
}
