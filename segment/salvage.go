package segment

import (
	"context"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// Salvage passes the valid batches to keep, with an empty one in place of each
// damaged stretch. It copies those stretches aside, and tells moved of each.
func (s *Segment) Salvage(ctx context.Context, keep func(*batch.Set) error, moved func(flaw error, path string)) error {
	var filler batch.Builder
	setAside := func(cause error, from, to int64) error {
		path, err := s.copyAside(from, to)
		if err == nil || ignoreCorrupt(err) == nil { // a missing file leaves nothing to copy
			moved(cause, path)
			return nil
		}
		return err
	}
	err := s.inspect(ctx, func(part region) error {
		if part.err == nil {
			return keep(&batch.Set{Data: part.batch})
		}
		if err := setAside(part.err, part.from.position, part.to.position); err != nil {
			return err
		}
		filler.Reset(batch.Shape{}, part.from.offset)
		filler.SkipTo(part.to.offset)
		return keep(filler.Finish())
	})
	if end, excess := s.end().position, s.ExcessBytes(); err == nil && excess > 0 {
		err = setAside(fault.Damaged.Errorf("%s had %d bytes past its end", s.Path(), excess), end, end+excess)
	}
	return err
}
