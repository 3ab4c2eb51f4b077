package cluster

import (
	"context"
	"io"

	"topicfs/engine/internal/backend"
	"topicfs/engine/internal/cluster/spool"
	"topicfs/internal/base/batch"
)

const (
	// A stream's fetches start small, for the reader who wants one record, and grow as it reads on.
	minFetchBytes = 64 << 10
	// viewFetchBytes is shared out among a topic's partitions, since a view may read them all at once.
	viewFetchBytes = 64 << 20
)

// stream reads a partition from front to back. It implements backend.Scanner and spool.Feed.
type stream struct {
	partition *partition
	from      int64 // the first offset that the reader wants, which the log may not have reached
	next      int64 // where the next fetch starts
	queue     []fetchedBatch

	fetchBytes int64
	ahead      *prefetch

	wake       chan<- struct{} // nil unless the reader waits at the end
	stopWaking func()
}

// prefetch is a fetch that runs while the reader works through the one before it.
type prefetch struct {
	done        chan struct{}
	fetchResult *fetchResult
}

func (p *partition) Stream(ctx context.Context, from int64, wake chan<- struct{}) (backend.Scanner, error) {
	start, stable, err := p.Bounds(ctx)
	if err != nil {
		return nil, err
	}
	// Brokers refuse a fetch beyond the end, so a reader who starts there waits at the end.
	from = max(from, start)
	s := &stream{partition: p, from: from, next: min(from, stable), wake: wake}
	if wake != nil {
		s.stopWaking = p.listen(wake, false)
	}
	return s, nil
}

func (p *partition) Feed(from int64) spool.Feed { return &stream{partition: p, from: from, next: from} }

func (s *stream) Next(ctx context.Context, end int64) (batch.Batch, error) {
	for {
		if b, visible, err := s.NextStored(ctx, end); visible || err != nil {
			return b, err
		}
	}
}

func (s *stream) NextStored(ctx context.Context, end int64) (batch.Batch, bool, error) {
	if err := s.partition.topic.alive(); err != nil {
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
	if err != nil {
		return err
	}
	if c.next == s.next {
		s.fetchBytes = 0
		if s.wake != nil {
			s.partition.topic.source.follower.await(s)
		}
		return io.EOF
	}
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
	if ahead := s.ahead; ahead != nil {
		select {
		case <-ahead.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if s.ahead = nil; ahead.fetchResult != nil {
			return ahead.fetchResult, nil
		}
	}
	p := s.partition
	if s.wake != nil {
		if c := p.topic.source.follower.delivered(s); c != nil {
			return c, nil
		}
	}
	return p.fetchFrom(ctx, s.next, s.growFetch())
}

func (s *stream) growFetch() int64 {
	p := s.partition
	limit := min(p.topic.source.config.FetchBytes, max(viewFetchBytes/int64(2*p.Siblings()), minFetchBytes))
	s.fetchBytes = min(max(8*s.fetchBytes, minFetchBytes), limit)
	return s.fetchBytes
}

// startPrefetch lets its fetch finish even if the stream closes, since to cancel it
// would break a connection that others share.
func (s *stream) startPrefetch() {
	p, from, bytes := s.partition, s.next, s.growFetch()
	ahead := &prefetch{done: make(chan struct{})}
	s.ahead = ahead
	go func() {
		defer close(ahead.done)
		source := p.topic.source
		// After any trouble the reader fetches for itself, and so gets the retries and the error.
		if answers, err := source.fetch(source.lifetime, source.broker(p.leader()), []fetchRequest{{p, from, bytes}}, 0); err == nil {
			if c, err := p.parse(answers[0], from); err == nil && c.next > from {
				ahead.fetchResult = c
			}
		}
	}()
}

func (s *stream) Close() {
	s.queue, s.ahead = nil, nil
	if s.wake != nil {
		s.partition.topic.source.follower.leave(s)
		s.stopWaking()
	}
}
