// Package spool keeps fetched ranges of a cluster's partitions as ordinary segments,
// so that a view of a cluster has a true size and can be read at any position.
package spool

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// Origin is the partition that a spool copies. It is comparable, and a partition of
// a recreated topic is another origin.
type Origin interface {
	// Path names the partition in the tree.
	Path() string
	// Siblings is the number of partitions in the topic.
	Siblings() int
	// Compacted reports whether the broker may drop records from the middle of the log.
	Compacted() bool
	// Bounds may be as old as the request that ctx belongs to. StableEnd asks anew.
	// If the log has lost records that were fed, Bounds has the cache forget the origin before it returns.
	Bounds(ctx context.Context) (start, stable int64, err error)
	StableEnd(ctx context.Context) (int64, error)
	// LogBytes returns the present size of the broker's log, or -1 if it will not tell.
	LogBytes(ctx context.Context) (int64, error)
	// ShareOfLog guesses the size of some offsets from that of the log, or returns -1.
	ShareOfLog(ctx context.Context, from, to int64) (int64, error)
	// Feed reads on from exactly this offset.
	Feed(from int64) Feed
	// Remind soon wakes those who watch the partition, even if no record arrives.
	Remind()
}

// Feed yields a partition's batches in order.
type Feed interface {
	// NextStored returns the next batch that starts below end, or io.EOF. A batch
	// that is not visible holds nothing for a reader.
	NextStored(ctx context.Context, end int64) (b batch.Batch, visible bool, err error)
	Close()
}

// Cache is a bounded set of spools. It is safe for concurrent use.
type Cache struct {
	limit int64
	pool  *segment.Pool
	warn  func(error)

	mu     sync.Mutex
	home   home
	spools map[Origin][]*spool
	// used counts the spools' bytes, and those reserved to ranges yet to be fetched.
	used   int64
	closed bool
}

// New returns a cache of at most limit bytes, in a private folder under dir that it
// makes at first need. It removes the folders that crashed runs left there.
func New(dir string, limit int64, warn func(error)) *Cache {
	const maxOpenFiles = 128
	c := &Cache{
		limit: limit, warn: warn, home: home{parent: ParentDir(dir)},
		pool: segment.NewPool(unsynced{}, maxOpenFiles), spools: map[Origin][]*spool{},
	}
	c.report(c.home.sweep())
	return c
}

func (c *Cache) report(err error) {
	if err != nil {
		c.warn(err)
	}
}

// Forget drops an origin's spools. Ranges that are open on them fail with cause.
func (c *Cache) Forget(origin Origin, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range slices.Clone(c.spools[origin]) {
		c.drop(s, cause)
	}
}

// Close removes all that the cache has stored.
func (c *Cache) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, s := range c.all() {
		c.drop(s, errClosed())
	}
	return c.home.remove()
}

func errClosed() error { return fault.Closed.Errorf("the cluster's cache is closed") }

// all returns the spools, the longest unused first.
func (c *Cache) all() []*spool {
	all := slices.Concat(slices.Collect(maps.Values(c.spools))...)
	slices.SortFunc(all, func(a, b *spool) int { return a.lastUsed.Compare(b.lastUsed) })
	return all
}

func (c *Cache) drop(s *spool, cause error) {
	if s.dropped != nil {
		return
	}
	s.dropped = cause
	s.log.Discard(cause)
	c.report(os.RemoveAll(s.dir))
	c.used -= s.bytes
	c.spools[s.origin] = slices.DeleteFunc(c.spools[s.origin], func(other *spool) bool { return other == s })
	if len(c.spools[s.origin]) == 0 {
		delete(c.spools, s.origin)
	}
}

// makeRoom reports whether more bytes fit. To that end it drops the spools that are
// not open, and then what the readers of open ones have left behind. It drops
// nothing unless the bytes will then fit. The last of the room is kept for files that are followed.
func (c *Cache) makeRoom(bytes int64, followed bool) bool {
	limit := c.limit
	if !followed {
		limit -= limit / 32
	}
	short := c.used + bytes - limit
	if short <= 0 || bytes <= 0 {
		return true
	}
	all := c.all()
	for _, s := range all {
		if len(s.ranges) == 0 {
			short -= s.bytes
		} else {
			short -= sizeOf(s.spareSegments())
		}
	}
	if short > 0 {
		return false
	}
	for _, s := range all {
		if len(s.ranges) == 0 && c.used+bytes > limit {
			c.drop(s, fault.Stale)
		}
	}
	if short = c.used + bytes - limit; short > 0 {
		c.trim(short)
	}
	return true
}

// trim frees no more than it must, and from the spools that can best spare it, so
// that as much as possible stays behind each reader.
func (c *Cache) trim(bytes int64) {
	spares := map[*spool][]segment.Summary{}
	all := c.all()
	for _, s := range all {
		spares[s] = s.spareSegments()
	}
	slices.SortStableFunc(all, func(a, b *spool) int { return cmp.Compare(sizeOf(spares[b]), sizeOf(spares[a])) })
	for _, s := range all {
		count := 0
		for ; count < len(spares[s]) && bytes > 0; count++ {
			bytes -= spares[s][count].Bytes
		}
		if count > 0 {
			c.report(errors.Join(s.log.DeleteBefore(spares[s][count-1].Next), s.log.Purge(s.now())))
			freed := sizeOf(spares[s][:count])
			s.bytes -= freed
			c.used -= freed
		}
	}
}

func sizeOf(segments []segment.Summary) (bytes int64) {
	for _, s := range segments {
		bytes += s.Bytes
	}
	return bytes
}

func (c *Cache) errTooLarge(origin Origin) error {
	return fault.Unseekable.Errorf("this view of %s does not fit in what is free of the cache (--cache-bytes %d), "+
		"so it can only be read from front to back", origin.Path(), c.limit).
		Remedy("use a narrower view, such as %[1]s/offset/-1000 or %[1]s/time/-15m, or raise --cache-bytes", origin.Path())
}

func errUnusable(origin Origin, cause error) error {
	return fault.Unseekable.Errorf("the cache cannot hold this view of %s, so it can only be read from front to back: %v",
		origin.Path(), cause).Remedy("give a --cache-dir with room, or use a narrower view, such as %s/offset/-1000", origin.Path())
}
