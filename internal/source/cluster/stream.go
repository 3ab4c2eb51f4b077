package cluster

import (
	"cmp"
	"context"
	"errors"
	"io"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

const (
	// A stream's fetches start small, for the reader who wants one record, and grow as it reads on.
	minFetchBytes = 64 << 10
	// viewFetchBytes is shared out among a topic's partitions, since a view may read them all at once.
	viewFetchBytes = 64 << 20
)

// stream reads a partition from front to back. It implements source.Scanner and spool.Feed.
type stream struct {
	partition *partition
	from      int64 // the first offset that the reader wants, which the log may not have reached
	next      int64 // where the next fetch starts
	queue     []fetchedBatch
	// truncations is the partition's count of them when the stream began. If that rises, the stream fails.
	truncations int64

	fetchBytes int64
	// ahead yields the result of a fetch that runs while the reader works through the last one. A failed fetch yields nil.
	ahead <-chan *fetchResult

	wake       chan<- struct{} // nil unless the reader waits at the end
	stopWaking func()
}

func (p *partition) Stream(ctx context.Context, from int64, wake chan<- struct{}) (source.Scanner, error) {
	b, err := p.currentBounds(ctx)
	if err != nil {
		return nil, err
	}
	truncations, err := p.Truncations(ctx)
	if err != nil {
		return nil, err
	}
	// Brokers refuse a fetch beyond the end, so a reader who starts there waits at the end.
	from = max(from, b.start)
	s := &stream{partition: p, from: from, next: min(from, b.stable), wake: wake, truncations: truncations}
	if wake != nil && s.next == b.stable && b.start < b.stable {
		if err := p.markEnd(ctx, truncations, b); err != nil {
			return nil, err
		}
	}
	if wake != nil {
		s.stopWaking = p.listen(wake, false)
	}
	return s, nil
}

func (s *stream) Next(ctx context.Context, end int64) (batch.Batch, error) {
	for {
		if b, visible, err := s.NextStored(ctx, end); visible || err != nil {
			return b, err
		}
	}
}

func (s *stream) NextStored(ctx context.Context, end int64) (batch.Batch, bool, error) {
	if err := cmp.Or(s.partition.topic.alive(), s.partition.history.since(s.truncations)); err != nil {
		return nil, false, err
	}
	for len(s.queue) == 0 {
		s.queue = nil
		if s.next >= end {
			return nil, false, io.EOF
		}
		if err := s.refill(ctx, end); err != nil {
			return nil, false, err
		}
	}
	b := s.queue[0]
	if b.BaseOffset() >= end {
		return nil, false, io.EOF
	}
	s.queue = s.queue[1:]
	return b.Batch, b.visible, nil
}

func (s *stream) refill(ctx context.Context, end int64) error {
	c, err := s.nextResult(ctx)
	if err == nil || errors.Is(err, fault.Stale) { // an offset that is gone may have been truncated
		_, checkErr := s.partition.Truncations(ctx)
		err = cmp.Or(checkErr, s.partition.history.since(s.truncations), err)
	}
	if err != nil {
		return err
	}
	// A new leader may show less than the old one did. io.EOF would tell the reader that it has had all below its end.
	if c.next == s.next && s.partition.hasShown(end) {
		return fault.Stale.Errorf("the broker gave nothing from offset %d of %s, though the log has reached %d",
			s.next, s.partition.Path(), end).Remedy("open the file again")
	}
	if c.next == s.next {
		s.fetchBytes = 0
		if s.wake != nil {
			s.partition.topic.source.follower.await(s)
		}
		return io.EOF
	}
	reached, err := markAfter(c.batches[len(c.batches)-1].Batch, c.seen)
	if err != nil {
		return err
	}
	s.partition.history.replace(s.truncations, reached)
	s.queue = c.batches
	for len(s.queue) > 0 && s.queue[0].NextOffset() <= max(s.from, s.next) {
		s.queue = s.queue[1:]
	}
	s.next = c.next
	if s.fetchBytes > minFetchBytes && s.next < min(end, c.stable) {
		s.startPrefetch()
	}
	return nil
}

func (s *stream) nextResult(ctx context.Context) (*fetchResult, error) {
	if s.ahead != nil {
		select {
		case c := <-s.ahead:
			s.ahead = nil
			// After any trouble the reader fetches for itself, and so gets the retries and the error.
			if c != nil && c.next > c.from {
				return c, nil
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	p := s.partition
	if s.wake != nil {
		if c := p.topic.source.follower.delivered(s); c != nil {
			return c, nil
		}
	}
	c, err := p.fetchBatches(ctx, s.next, s.growFetch())
	if old, ok := errors.AsType[*oldMessageError](err); ok {
		return nil, p.explainOldFormat(ctx, s.next, old)
	}
	return c, err
}

func (s *stream) growFetch() int64 {
	p := s.partition
	limit := min(p.topic.source.config.FetchBytes, max(viewFetchBytes/int64(2*p.Siblings()), minFetchBytes))
	s.fetchBytes = min(max(8*s.fetchBytes, minFetchBytes), limit)
	return s.fetchBytes
}

// startPrefetch lets its fetch finish even if the stream closes, since cancelling it
// would close a connection that others share.
func (s *stream) startPrefetch() {
	p, from, bytes, ahead := s.partition, s.next, s.growFetch(), make(chan *fetchResult, 1)
	s.ahead = ahead
	go func() {
		c, _ := p.fetchOne(p.topic.source.lifetime, p.topic.source.broker(p.leader()), from, bytes)
		ahead <- c
	}()
}

// FetchedBytes is about how much the stream holds, with the fetch that may be under way.
func (s *stream) FetchedBytes() int { return 2 * int(s.fetchBytes) }

func (s *stream) Close() {
	s.queue, s.ahead = nil, nil
	if s.wake != nil {
		s.partition.topic.source.follower.leave(s)
		s.stopWaking()
	}
}
