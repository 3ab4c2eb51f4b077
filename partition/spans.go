package partition

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/cores"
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
		if filter.Key != "" {
			spans, err = l.keySpans(ctx, list, to, filter.Key)
		} else {
			spans, err = windowSpans(ctx, list, to, filter.Window)
		}
		// Cleaning may have unlinked a segment meanwhile, and the log then lists others.
		if !errors.Is(err, fault.Stale) || slices.Equal(list.segments, l.segmentsFrom(from).segments) {
			return spans, err
		}
	}
}

func windowSpans(ctx context.Context, list segmentList, to int64, window batch.Window) (spans []batch.Span, err error) {
	for i := 0; i < len(list.segments) && err == nil; i++ {
		spans, err = list.segments[i].AppendSpans(ctx, spans, list.from, to, window)
	}
	return spans, err
}

// keySpans asks several segments at a time, since each reads all its batches when it is first asked.
func (l *Log) keySpans(ctx context.Context, list segmentList, to int64, key string) (spans []batch.Span, err error) {
	found := make([][]batch.Span, len(list.segments))
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(cores.Count)
	for i, s := range list.segments {
		all.Go(func() (err error) {
			found[i], err = s.KeySpans(ctx, list.from, to, l.syncer.synced.Load(), key)
			return err
		})
	}
	err = all.Wait()
	for _, span := range slices.Concat(found...) {
		spans = batch.AppendSpan(spans, span)
	}
	return spans, err
}
