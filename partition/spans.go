package partition

import (
	"context"
	"errors"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// Spans returns, in order, the stretches of [from, to) that may hold a record which a filter picks.
func (l *Log) Spans(ctx context.Context, from, to int64, filter batch.Filter) (spans []batch.Span, err error) {
	for {
		if err := l.closedError(); err != nil {
			return nil, err
		}
		to = min(to, l.shownEnd())
		list := l.segmentsFrom(from)
		spans, err = nil, nil
		for i := 0; i < len(list.segments) && err == nil; i++ {
			if s := list.segments[i]; filter.Key != "" {
				spans, err = s.AppendKeySpans(ctx, spans, list.from, to, l.syncer.synced.Load(), filter.Key)
			} else {
				spans, err = s.AppendSpans(ctx, spans, list.from, to, filter.Window)
			}
		}
		// Cleaning may have unlinked a segment meanwhile, and the log then lists others.
		if !errors.Is(err, fault.Stale) || slices.Equal(list.segments, l.segmentsFrom(from).segments) {
			return spans, err
		}
	}
}
