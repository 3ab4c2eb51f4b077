package spool

import (
	"context"
	"errors"
	"math"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

const (
	// folderBytes is what even an empty spool counts for, so that their number is bounded.
	folderBytes = 4 << 10
	// followedShare is how many times smaller segments become once a spool is followed,
	// so that it gets by on the room that is kept for it.
	followedShare = 8
)

// spool is one contiguous run of a partition's offsets.
type spool struct {
	cache        *Cache
	origin       Origin
	dir          string
	log          *partition.Log
	segmentBytes int64
	// outdated says that the broker's log is no longer the one that was copied.
	outdated atomic.Bool

	filling *semaphore.Weighted
	logSize *logSize // under filling; nil unless the topic is compacted
	refused int64    // under filling; the bytes that last found no room

	// Under the cache's mu.
	ranges   map[*Range]struct{}
	bytes    int64
	lastUsed time.Time
	dropped  error // why, once it is
}

func (c *Cache) newSpool(origin Origin, first int64, l *logSize) (*spool, error) {
	dir, err := c.home.newFolder()
	if err != nil {
		return nil, err
	}
	s := &spool{
		cache: c, origin: origin, dir: dir, logSize: l, filling: semaphore.NewWeighted(1), ranges: map[*Range]struct{}{},
		// Room comes back a segment at a time, and a view may follow every partition of its topic.
		segmentBytes: min(max(c.limit/16/int64(origin.Siblings()), 4<<10), 64<<20),
	}
	s.log, err = partition.Open(dir, partition.Options{
		Pool: c.pool, Now: s.now, Warn: c.warn, FirstOffset: first, Settings: logSettings(s.segmentBytes),
	})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	c.spools[origin] = append(c.spools[origin], s)
	return s, nil
}

func logSettings(segmentBytes int64) *settings.Topic {
	return &settings.Topic{
		SegmentBytes: segmentBytes, SegmentIndexBytes: 10 << 20, IndexIntervalBytes: 4 << 10,
		SegmentMs: math.MaxInt64, FlushMessages: math.MaxInt64, FlushMs: math.MaxInt64,
	}
}

// now stands still: a spool's segments never age, and are unlinked as soon as retired.
func (*spool) now() time.Time { return time.Time{} }

func (s *spool) dropCause() error {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	return s.dropped
}

func (s *spool) end() int64 {
	_, end := s.log.Bounds()
	return end
}

// spareSegments returns the oldest segments, as far as no open range needs them.
func (s *spool) spareSegments() []segment.Summary {
	needed := int64(math.MaxInt64)
	for r := range s.ranges {
		needed = min(needed, r.firstNeeded())
	}
	// The kernel reads its last page again when a file grows, so a little stays behind a reader.
	margin := min(max(s.segmentBytes/followedShare, 8<<10), 256<<10)
	segments := s.log.Segments()
	keep := len(segments) - 1
	for keep > 0 && segments[keep].Base > needed {
		keep--
	}
	for ; keep > 0 && margin > 0; keep-- {
		margin -= segments[keep-1].Bytes
	}
	return segments[:keep]
}

// logSize detects compaction, of which Kafka gives no sign but the size of the log:
// while nothing is cleaned, that size grows by exactly the batches that arrive.
type logSize struct {
	bytes int64 // of the broker's log up to end, or -1 if unknown
	end   int64
}

// measureLog pairs the log's size with its end, trying again if records arrive in between.
func measureLog(ctx context.Context, origin Origin, stable int64) (*logSize, error) {
	for range 3 {
		bytes, err := origin.LogBytes(ctx)
		if err != nil {
			return nil, err
		}
		before := stable
		if stable, err = origin.StableEnd(ctx); err != nil {
			return nil, err
		}
		if stable == before {
			return &logSize{bytes: bytes, end: stable}, nil
		}
	}
	return &logSize{bytes: -1}, nil
}

func (s *spool) expectedBytes(ctx context.Context) (int64, error) {
	if err := s.filling.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer s.filling.Release(1)
	return s.logSize.bytes, nil
}
