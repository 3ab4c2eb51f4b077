package archive

import (
	"cmp"
	"container/list"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/base/bufpool"
	"topicfs/segment"
)

const (
	defaultCacheBytes = 64 << 20
	// entryBytes is about what an entry takes besides its content.
	entryBytes = 256
	// A segment counts as being read for streamTime after it last was.
	streamTime = 2 * time.Second
	// keptBehind is how many blocks a reader in bulk may still want, since several threads render them.
	keptBehind = 16
	// Each request takes a share of fetchingBytes, and a larger one if it is for a large batch.
	fetchingBytes = 64 << 20
)

// cache holds what was fetched last, or is being fetched. It is in memory, so that
// it needs no room on a disk that may be full, and leaves no copy of a record behind.
type cache struct {
	limit    int64
	fetching *semaphore.Weighted

	mu       sync.Mutex
	entries  map[cacheKey]*entry
	recent   list.List // of entries, the last used first
	bytes    int64
	streams  map[int64]time.Time // when each segment was last read in order
	prunedAt time.Time
}

// cacheKey names the bytes [from, to) of a segment or, if both are 0, its list of blocks. A negative id is a point's number.
type cacheKey struct{ id, from, to int64 }

type entry struct {
	key     cacheKey
	bytes   int64
	element *list.Element
	// streak counts the blocks that were read in a row up to this one. It is 0 until this one is read.
	streak int

	// holders counts the cache, the one who fills it, and its readers. The last gives buffer back, which spares a bulk read the garbage collector.
	holders atomic.Int32

	done   chan struct{} // closed once the rest is set
	buffer *[]byte
	data   []byte
	blocks blockList
	err    error
}

func (e *entry) release() {
	if e.holders.Add(-1) == 0 && e.buffer != nil {
		bufpool.Put(e.buffer)
	}
}

// allocate makes room for a block. The pool's sizes are powers of two, so it serves only those that nearly fill one.
func (e *entry) allocate() {
	if size := int(e.key.to - e.key.from); size > segment.BlockBytes*7/8 && size <= segment.BlockBytes {
		e.buffer = bufpool.Get(size)
		e.data = (*e.buffer)[:size]
	} else {
		e.data = make([]byte, size)
	}
}

func newCache(limit int64) *cache {
	return &cache{
		limit: cmp.Or(limit, defaultCacheBytes), fetching: semaphore.NewWeighted(fetchingBytes),
		entries: map[cacheKey]*entry{}, streams: map[int64]time.Time{},
	}
}

// use returns an entry, and reports whether it is new, so that the caller must have it filled. It needs mu.
func (c *cache) use(key cacheKey, bytes int64) (e *entry, isNew bool) {
	if e = c.entries[key]; e != nil {
		c.recent.MoveToFront(e.element)
		return e, false
	}
	e = &entry{key: key, bytes: bytes + entryBytes, done: make(chan struct{})}
	e.holders.Store(2)
	c.charge(e.bytes)
	c.entries[key], e.element = e, c.recent.PushFront(e)
	return e, true
}

// grow is for an entry whose size was not known before it was fetched.
func (c *cache) grow(e *entry, bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[e.key] == e {
		e.bytes += bytes
		c.charge(bytes)
	}
}

func (c *cache) charge(bytes int64) {
	for c.bytes += bytes; c.bytes > c.limit && c.recent.Len() > 0; {
		c.drop(c.recent.Back().Value.(*entry))
	}
}

func (c *cache) drop(e *entry) {
	if c.entries[e.key] == e {
		delete(c.entries, e.key)
		c.recent.Remove(e.element)
		c.bytes -= e.bytes
		e.release()
	}
}

// demote makes a block the next to be dropped. A reader in bulk so pushes out what it has read, and not what it is about to. It needs mu.
func (c *cache) demote(key cacheKey) {
	if e := c.entries[key]; e != nil {
		c.recent.MoveToBack(e.element)
	}
}

// finish wakes those who wait for an entry. One that has failed is forgotten, so that the next reader tries again.
func (c *cache) finish(e *entry, err error) {
	if e.err = err; err != nil {
		c.mu.Lock()
		c.drop(e)
		c.mu.Unlock()
	}
	close(e.done)
	e.release()
}

// readAhead returns how many blocks to fetch after the first, which a reader wants now. That doubles with each block that it reads in
// a row, from the third on. Only what is under way hides a store's latency, so the segments being read share most of the cache. It needs mu.
func (c *cache) readAhead(id int64, streak int, blocks blockList) int {
	const minStreak, maxShift = 3, 10
	if len(blocks) == 1 {
		delete(c.streams, id) // or the reader's next segment would get only half of its share
		return 0
	} else if streak < minStreak {
		return 0
	}
	now := time.Now()
	if c.streams[id] = now; now.Sub(c.prunedAt) > streamTime {
		maps.DeleteFunc(c.streams, func(_ int64, at time.Time) bool { return now.Sub(at) > streamTime })
		c.prunedAt = now
	}
	share := c.limit / 8 * 7 / int64(len(c.streams))
	return min(1<<min(streak, maxShift), 1<<maxShift/len(c.streams), blocks.find(blocks[0].End.Position+share)-1)
}
