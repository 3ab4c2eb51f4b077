package archive

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// maxRunBytes bounds one request for blocks, so that several are under way for one reader.
const maxRunBytes = 4 << 20

// Fetching goes on in goroutines of its own. So a reader can give up, and others who wait for the same block still get it.

// blockAt returns the entry of a segment's block, and has it fetched if need be, with those that are likely to be next.
// The caller releases it.
func (a *Archive) blockAt(id int64, stored *Stored, blocks blockList, i int) *entry {
	c := a.cache
	keyOf := func(i int) cacheKey { return cacheKey{id, blocks.startOf(i), blocks[i].End.Position} }
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := c.entries[keyOf(i)]
	if wanted != nil && wanted.streak > 0 {
		c.recent.MoveToFront(wanted.element)
		wanted.holders.Add(1)
		return wanted
	}
	streak := 1
	if i > 0 && c.entries[keyOf(i-1)] != nil {
		streak += c.entries[keyOf(i-1)].streak
	}
	if streak > keptBehind && i >= keptBehind {
		c.demote(keyOf(i - keptBehind))
	}
	ahead := c.readAhead(id, streak, blocks[i:])
	// A new request waits until it can be a large one, unless the reader is about to need it.
	const runBlocks = maxRunBytes/segment.BlockBytes - 1
	if soon := i + max(ahead-runBlocks, (ahead+1)/2); wanted != nil && c.entries[keyOf(soon)] != nil {
		ahead = 0
	}
	var run []*entry
	flush := func(end int) {
		if len(run) > 0 {
			go a.fetchRun(stored, blocks[end-len(run):end], run)
		}
		run = nil
	}
	for end := i; end <= i+ahead; end++ {
		key := keyOf(end)
		e, isNew := c.use(key, key.to-key.from)
		if len(run) > 0 && (!isNew || key.to-run[0].key.from > maxRunBytes || len(stored.extentsIn(run[0].key.from, key.to)) > 1) {
			flush(end)
		}
		if isNew {
			run = append(run, e)
		}
		if end == i {
			wanted, e.streak = e, streak
			e.holders.Add(1)
		}
	}
	flush(i + ahead + 1)
	return wanted
}

// fetchRun fills the entries of adjoining blocks of one extent.
func (a *Archive) fetchRun(stored *Stored, blocks blockList, run []*entry) {
	weight := int64(fetchingBytes / maxRequests)
	for _, e := range run {
		weight = min(max(weight, e.bytes), fetchingBytes)
	}
	err := a.cache.fetching.Acquire(a.life, weight)
	if err == nil {
		defer a.cache.fetching.Release(weight)
	}
	var body io.ReadCloser
	place := stored.extentsIn(run[0].key.from, run[len(run)-1].key.to)
	if err == nil && len(place) != 1 {
		err = fault.Damaged.Errorf("the catalog of %s has a block that lies in no one object", a.location)
	}
	if err == nil {
		body, err = a.openExtent(place[0])
	}
	if err == nil {
		defer body.Close()
	}
	for i, e := range run {
		if err == nil {
			e.allocate()
			if _, err = io.ReadFull(body, e.data); err != nil {
				err = a.errCutOff(place[0].Object, err)
			}
		}
		failure := err
		if err == nil && crc32.Checksum(e.data, castagnoli) != blocks[i].CRC {
			failure = a.errDamaged(place[0].Object, errChecksum)
		}
		if failure != nil && body != nil {
			a.cache.forgetPage(place[0])
		}
		a.cache.finish(e, failure)
	}
}

// blocksOf returns a segment's blocks, from the catalog or from their object.
func (a *Archive) blocksOf(ctx context.Context, id int64, stored *Stored) (blockList, error) {
	if stored.Blocks != nil {
		return stored.Blocks, nil
	}
	const blockMemory = 48
	a.cache.mu.Lock()
	e, isNew := a.cache.use(cacheKey{id: id}, 2*stored.Bytes/segment.BlockBytes*blockMemory)
	a.cache.mu.Unlock()
	if isNew {
		go func() {
			key := blocksKey(stored.Extents[0].Object)
			blocks, _, err := fetch[blockList](a.life, a, key)
			if err == nil && !blocks.covers(0, stored.Bytes) {
				err = a.errDamaged(key, errors.New("it is not of its segment"))
			} else if err == nil {
				e.blocks = *blocks
			}
			a.cache.finish(e, err)
		}()
	}
	if err := a.await(ctx, e); err != nil {
		return nil, err
	}
	return e.blocks, nil
}

func (a *Archive) await(ctx context.Context, e *entry) error {
	select {
	case <-e.done:
		return e.err
	default:
	}
	select {
	case <-e.done:
		return e.err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(a.timeout()):
		return errors.New("the store has not answered within archive.timeout.ms")
	}
}
