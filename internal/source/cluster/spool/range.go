package spool

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/partition"
)

// Range is a source.Range over a spool.
type Range struct {
	*partition.Range
	spool *spool
	to    int64

	opened   atomic.Bool  // a Grow has stored all that was there
	followed atomic.Bool  // a later one has found more
	behind   atomic.Bool  // the last one left some out
	clipped  atomic.Bool  // the broker has deleted records that the range shows
	readFrom atomic.Int64 // where the batch that was read last starts
	readTo   atomic.Int64 // and where it ends
	seenTo   atomic.Int64 // where the last batch ends that was read or looked at

	reserved int64 // room that is kept for the first Grow; under the cache's mu
}

// Open pins the offsets [from, to), clipped to what the broker retains. It fetches at
// most a sample, and fails with fault.Unseekable if the rest is not likely to fit.
func (c *Cache) Open(ctx context.Context, origin Origin, from, to int64, measure batch.Measure) (*Range, error) {
	start, stable, err := origin.Bounds(ctx)
	if err != nil {
		return nil, err
	}
	from = max(from, start)
	to = max(to, from)
	r, err := c.reuse(ctx, origin, from, to, stable, measure)
	if err != nil || r != nil {
		return r, err
	}
	var l *logSize
	if origin.Compacted() {
		if l, err = measureLog(ctx, origin, stable); err != nil {
			return nil, err
		}
	}
	if r, err = c.pinNew(origin, from, to, measure, l); err != nil {
		return nil, err
	}
	if err := r.reserve(ctx, stable); err != nil {
		r.spool.outdated.Store(true)
		r.Close()
		return nil, err
	}
	return r, nil
}

// reuse returns a range on an existing spool, or nil if none holds the range's start and still matches the broker's log.
func (c *Cache) reuse(ctx context.Context, origin Origin, from, to, stable int64, measure batch.Measure) (*Range, error) {
	r := c.pinExisting(origin, from, to, measure)
	if r == nil {
		return nil, nil
	}
	err := r.reserve(ctx, stable)
	if err == nil {
		err = r.checkCompaction(ctx)
	}
	if err != nil || r.spool.outdated.Load() {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (c *Cache) pinExisting(origin Origin, from, to int64, measure batch.Measure) *Range {
	c.mu.Lock()
	defer c.mu.Unlock()
	var best *spool
	for _, s := range c.spools[origin] {
		if first, end := s.log.Bounds(); first <= from && from <= end && !s.outdated.Load() && (best == nil || end > best.end()) {
			best = s
		}
	}
	if best == nil {
		return nil
	}
	if _, err := os.Stat(best.dir); err != nil { // someone has emptied the cache folder
		best.outdated.Store(true)
	}
	return best.pin(from, to, measure)
}

func (c *Cache) pinNew(origin Origin, from, to int64, measure batch.Measure, l *logSize) (*Range, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errClosed()
	}
	if !c.makeRoom(folderBytes, false) {
		return nil, c.errTooLarge(origin)
	}
	s, err := c.newSpool(origin, from, l)
	if err != nil {
		return nil, errUnusable(origin, err)
	}
	s.bytes = folderBytes
	c.used += folderBytes
	return s.pin(from, to, measure), nil
}

func (s *spool) pin(from, to int64, measure batch.Measure) *Range {
	r := &Range{Range: s.log.Range(from, to, measure), spool: s, to: to}
	r.readFrom.Store(from)
	r.readTo.Store(from)
	s.ranges[r] = struct{}{}
	return r
}

// reserve keeps room for what the first Grow will fetch, so that a view of many
// partitions is refused before any of them is downloaded.
func (r *Range) reserve(ctx context.Context, stable int64) error {
	origin, from, to := r.spool.origin, r.spool.end(), min(r.to, stable)
	if from >= to {
		return nil
	}
	bytes, err := origin.ShareOfLog(ctx, from, to)
	if err != nil || bytes >= 0 && r.reserveBytes(bytes) {
		return err
	}
	// A log's size also counts deleted records that share a segment with retained ones.
	if bytes, err = estimateBytes(ctx, origin, from, to); err != nil || r.reserveBytes(bytes) {
		return err
	}
	return r.spool.cache.errTooLarge(origin)
}

// estimateBytes guesses the size of some offsets from their first batches.
func estimateBytes(ctx context.Context, origin Origin, from, to int64) (int64, error) {
	const sampleBytes = 64 << 10
	feed := origin.Feed(from)
	defer feed.Close()
	first, next, bytes := from, from, 0
	for bytes < sampleBytes {
		b, _, err := feed.NextStored(ctx, to)
		if errors.Is(err, io.EOF) {
			return int64(bytes), nil
		} else if err != nil {
			return 0, err
		}
		first, next, bytes = min(first, b.BaseOffset()), b.NextOffset(), bytes+len(b)
	}
	return int64(min(float64(bytes)/float64(next-first)*float64(to-from), 1<<60)), nil
}

func (r *Range) reserveBytes(bytes int64) bool {
	c := r.spool.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used -= r.reserved
	r.reserved = 0
	if !c.makeRoom(bytes, false) {
		return false
	}
	r.reserved = bytes
	c.used += bytes
	return true
}

// checkCompaction marks the spool outdated unless the broker can be shown to have compacted nothing.
func (r *Range) checkCompaction(ctx context.Context) error {
	s := r.spool
	if s.outdated.Load() || s.logSize == nil && !s.origin.Compacted() {
		return nil
	}
	for tries := 0; s.logSize != nil && tries < 3; tries++ {
		actual, err := s.origin.LogBytes(ctx)
		if err != nil {
			return err
		}
		expected, err := s.expectedBytes(ctx)
		if err != nil || actual == expected && actual >= 0 {
			return err
		}
		if actual < expected || expected < 0 {
			break
		}
		// Records that have just arrived may explain the larger size, so they are fetched and the sizes compared again.
		stable, err := s.origin.StableEnd(ctx)
		if err != nil {
			return err
		}
		if stable <= s.end() || r.to < stable {
			break
		}
		if err := s.fill(ctx, stable, r); errors.Is(err, errNoRoom) {
			break
		} else if err != nil {
			return err
		}
	}
	s.outdated.Store(true)
	return nil
}

// Grow fetches what has arrived. The first call stores all of it or fails. A later
// one stores what fits, and the rest once the reader has moved on and older segments can be dropped.
func (r *Range) Grow(ctx context.Context) (end, size int64, err error) {
	s := r.spool
	first, copied := s.log.Bounds()
	start, stable, err := s.origin.Bounds(ctx)
	if err == nil && stable < copied && first < copied {
		stable, err = s.origin.StableEnd(ctx)
	}
	if err = cmp.Or(err, s.dropCause()); err != nil {
		return 0, 0, err
	}
	if stable < copied && first < copied {
		s.outdated.Store(true)
		return 0, 0, fault.Stale.Errorf("the cluster has lost offsets %d-%d of %s, as after an unclean leader election",
			stable, copied-1, s.origin.Path()).Remedy("open the file again")
	}
	if start > r.Start() {
		r.clipped.Store(true)
	}
	target, opened := min(r.to, stable), r.opened.Load()
	if opened && target > copied && !r.followed.Swap(true) {
		s.log.Configure(logSettings(s.segmentBytes / followedShare))
	}
	err = s.fill(ctx, target, r)
	r.reserveBytes(0)
	full, overtaken := errors.Is(err, errNoRoom), errors.Is(err, fault.Stale)
	if overtaken {
		s.outdated.Store(true)
	}
	r.behind.Store(err != nil)
	switch {
	case (full || overtaken) && opened && r.readTo.Load() < s.end():
		s.origin.Remind()
	case full:
		return 0, 0, s.cache.errTooLarge(s.origin)
	case err != nil:
		return 0, 0, err
	case opened:
		if err := r.checkCompaction(ctx); err != nil {
			return 0, 0, err
		}
	}
	r.opened.Store(true)
	return r.Range.Grow(ctx)
}

// Current reports whether, as of the last Grow, the range shows what the broker has.
func (r *Range) Current() bool {
	first, _ := r.spool.log.Bounds()
	return first <= r.Start() && !r.clipped.Load() && !r.behind.Load() && !r.spool.outdated.Load() && r.spool.log.WriteError() == nil
}

// firstNeeded is the offset below which the spool may forget. Only a file that is
// followed gives up what has been read, since it would otherwise outgrow any cache.
func (r *Range) firstNeeded() int64 {
	if r.followed.Load() {
		return r.readFrom.Load()
	}
	return r.Start()
}

// Scan reads on from an offset.
func (r *Range) Scan(from int64) source.Scanner { return scanner{r.Range.Scan(from), r} }

type scanner struct {
	*partition.Scanner
	of *Range
}

func (s scanner) Next(ctx context.Context, end int64) (batch.Batch, error) {
	b, err := s.Scanner.Next(ctx, end)
	if err != nil {
		return nil, err
	}
	// A merged view peeks at single batches far ahead. Only a batch that follows on from the last one shows where the reader is.
	r := s.of
	if adjoins := r.seenTo.Swap(b.NextOffset()) == b.BaseOffset(); adjoins && b.Count() > 0 || b.BaseOffset() <= r.readTo.Load() {
		r.readFrom.Store(b.BaseOffset())
		r.readTo.Store(b.NextOffset())
	}
	return b, nil
}

// Close leaves the spool to later ranges, for as long as there is room.
func (r *Range) Close() {
	r.reserveBytes(0)
	s, c := r.spool, r.spool.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(s.ranges, r)
	s.lastUsed = time.Now()
	if len(s.ranges) == 0 && s.outdated.Load() {
		c.drop(s, fault.Stale)
	}
}
