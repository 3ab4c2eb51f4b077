package cluster

import (
	"context"
	"sync"

	"topicfs/internal/base/retry"
)

// followBytes is the most that one long poll brings of a partition.
const followBytes = 1 << 20

// follower long-polls for the streams that have reached their partitions' ends, with
// one fetch at a time to each broker. It never retries: after an error it wakes the
// streams and drops them, and they then fetch for themselves.
type follower struct {
	source *Source

	mu      sync.Mutex
	tails   map[*partition]*tail
	polling map[int32]bool // by broker
}

// tail is a partition that streams wait on.
type tail struct {
	leader int32
	next   int64
	latest *fetchResult // which ends at next; nil once all streams are past it
	// streams says of each whether it has come back to wait since the last records.
	streams map[*stream]bool
}

// await wakes a stream that is at the end, once there is more.
func (f *follower) await(s *stream) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := s.partition
	t := f.tails[p]
	if t == nil {
		t = &tail{leader: p.leader(), next: s.next, streams: map[*stream]bool{}}
		f.tails[p] = t
	}
	t.streams[s] = true
	if t.next > s.next {
		signal(s.wake)
	} else if len(t.streams) == 1 {
		t.latest = nil
	}
	if !f.polling[t.leader] {
		f.polling[t.leader] = true
		f.source.spawn(func(ctx context.Context) { f.poll(ctx, t.leader) })
	}
}

// delivered returns the polled records at a stream's offset, or an empty result if the poll is still waiting for them.
// It returns nil if the stream must fetch for itself.
func (f *follower) delivered(s *stream) *fetchResult {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch t := f.tails[s.partition]; {
	case t == nil:
	case t.latest != nil && t.latest.from <= s.next && s.next < t.latest.next:
		return t.latest
	case t.next <= s.next && s.partition.end() <= s.next && !s.partition.hasShown(s.next+1):
		return &fetchResult{from: s.next, next: s.next, stable: s.next}
	}
	return nil
}

func (f *follower) leave(s *stream) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if t := f.tails[s.partition]; t != nil {
		delete(t.streams, s)
		if len(t.streams) == 0 {
			delete(f.tails, s.partition)
		}
	}
}

func (f *follower) poll(ctx context.Context, leader int32) {
	s := f.source
	for ctx.Err() == nil {
		requests := f.requests(leader)
		if len(requests) == 0 {
			return
		}
		answers, err := s.fetch(ctx, s.longPollingBroker(ctx, leader), requests, int32(s.config.PollWait.Milliseconds()))
		troubled := false
		for i, request := range requests {
			var c *fetchResult
			if err == nil {
				c, _ = request.parse(answers[i]) // the stream gets the error from its own fetch
			}
			f.deliver(request.partition, c)
			if c == nil {
				troubled = true
			} else {
				request.partition.raiseEnd(c.stable)
			}
		}
		if troubled {
			retry.Sleep(ctx, s.config.Backoff)
		}
	}
}

// requests returns what to poll a broker for. If that is nothing, it notes that the polling has ended.
func (f *follower) requests(leader int32) (requests []fetchRequest) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for p, t := range f.tails {
		if t.leader == leader {
			requests = append(requests, p.fetchRequest(t.next, followBytes))
		}
	}
	if len(requests) == 0 {
		delete(f.polling, leader)
	}
	return requests
}

// deliver wakes a partition's streams for the result of a poll. That is nil after an error or a truncation, and then drops them.
func (f *follower) deliver(p *partition, c *fetchResult) {
	f.mu.Lock()
	defer f.mu.Unlock()
	t := f.tails[p]
	if t == nil || c != nil && (t.next != c.from || c.next == c.from) {
		return
	}
	for s, waiting := range t.streams {
		signal(s.wake)
		t.streams[s] = false
		// A stream that has not come back for the last records is dropped, so that no more is fetched for it.
		if !waiting {
			delete(t.streams, s)
		}
	}
	if c == nil || len(t.streams) == 0 {
		delete(f.tails, p)
		return
	}
	t.latest, t.next = c, c.next
}
