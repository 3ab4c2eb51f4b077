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
	// truncations is the partition's count when the stream began. One more ends it.
	truncations int64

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

func (p *partition) Stream(ctx context.Context, from int64, wake chan<- struct{}) (source.Scanner, error) {
	seen := p.leadership()
	start, stable, err := p.Bounds(ctx)
	if err != nil {
		return nil, err
	}
	truncations, err := p.Truncations(ctx)
	if err != nil {
		return nil, err
	}
	// Brokers refuse a fetch beyond the end, so a reader who starts there waits at the end.
	from = max(from, start)
	s := &stream{partition: p, from: from, next: min(from, stable), wake: wake, truncations: truncations}
	if wake != nil && s.next == stable && start < stable {
		if err := p.noteEnd(ctx, truncations, logEnd{seen: seen, next: stable, epoch: p.placement.Load().epoch}); err != nil {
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
		err = cmp.Or(s.checkTruncation(ctx), err)
	}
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
	reached, err := endOf(c.batches[len(c.batches)-1].Batch, c.seen)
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

func (s *stream) checkTruncation(ctx context.Context) error {
	_, err := s.partition.Truncations(ctx)
	return cmp.Or(err, s.partition.history.since(s.truncations))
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
	p, request := s.partition, s.partition.fetchRequest(s.next, s.growFetch())
	ahead := &prefetch{done: make(chan struct{})}
	s.ahead = ahead
	go func() {
		defer close(ahead.done)
		source := p.topic.source
		// After any trouble the reader fetches for itself, and so gets the retries and the error.
		if answers, err := source.fetch(source.lifetime, source.broker(p.leader()), []fetchRequest{request}, request.waitMillis()); err == nil {
			if c, err := request.result(answers[0]); err == nil && c.next > request.from {
				ahead.fetchResult = c
			}
		}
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
