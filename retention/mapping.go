package retention

import (
	"context"
	"errors"

	"topicfs/internal/base/batch"
	"topicfs/segment"
)

// segmentStats is what mapping saw of a segment, so that most need not be read again.
type segmentStats struct {
	records                  int
	tombstones, transactions bool
}

// keyBatch is some of one segment's keys, on their way to the map.
type keyBatch struct {
	base    int64
	entries []keyEntry
	segmentStats
}

// A keyBatch is large enough to pay for the channel send, and small enough that
// adding it to the map does not keep an append waiting for a processor.
const (
	keyBatchRecords    = 4096
	keyBatchesInFlight = 4
)

// mapKeys maps the keys below end until the map is full, and sets p.to.
// Filling the map waits on memory about as long as reading takes, so the two overlap.
func (p *pass) mapKeys(ctx context.Context, segments []segment.Summary, end, mapBytes int64) error {
	p.keys = newKeyMap(mapBytes, end-p.from)
	p.to, p.stats = end, map[int64]segmentStats{}
	filled, spare := make(chan *keyBatch, keyBatchesInFlight), make(chan *keyBatch, keyBatchesInFlight)
	for range keyBatchesInFlight {
		spare <- new(keyBatch)
	}
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	var readErr, putErr error
	go func() {
		defer close(filled)
		readErr = p.readKeys(reading, segments, end, spare, filled)
	}()
	for c := range filled {
		if putErr == nil && p.to == end {
			if putErr = p.addKeys(c); putErr != nil || p.to < end {
				stopReading()
			}
		}
		spare <- c
	}
	if putErr != nil || p.to < end {
		readErr = nil // whatever it met lies past this pass
	}
	p.latest = p.keys.offsets()
	return errors.Join(readErr, putErr)
}

func (p *pass) readKeys(ctx context.Context, segments []segment.Summary, end int64, spare <-chan *keyBatch, filled chan<- *keyBatch) error {
	for _, s := range segments {
		var c *keyBatch
		to := min(s.Next, end)
		err := p.scan(ctx, max(s.Base, p.from), to, func(b batch.Batch, dead bool) (int64, error) {
			for p.reader.Reset(b); ; {
				if c == nil {
					c = <-spare
					*c = keyBatch{base: s.Base, entries: c.entries[:0]}
				}
				c.transactions = c.transactions || b.Transactional()
				ended := dead || p.readRecords(c)
				if err := p.reader.Err(); err != nil {
					return 0, err
				}
				if !ended || b.NextOffset() >= to {
					filled <- c
					c = nil
				}
				if ended {
					return b.NextOffset(), nil
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// readRecords reads on until c is full, and reports whether the batch ended first. A batch may hold millions.
func (p *pass) readRecords(c *keyBatch) (ended bool) {
	var rec batch.Record
	for ; c.records < keyBatchRecords; c.records++ {
		if !p.reader.Next(&rec) {
			return true
		}
		switch {
		case rec.Offset < p.from:
		case rec.Key == nil:
			c.entries = append(c.entries, keyEntry{offset: rec.Offset})
		default:
			c.entries = append(c.entries, p.entryFor(rec.Key, rec.Offset))
			c.tombstones = c.tombstones || rec.Value == nil
		}
	}
	return false
}

func (p *pass) addKeys(c *keyBatch) error {
	taken, err := p.keys.putAll(c.entries)
	if taken < len(c.entries) {
		p.to = c.entries[taken].offset
	}
	seen := p.stats[c.base]
	p.stats[c.base] = segmentStats{seen.records + c.records, seen.tombstones || c.tombstones, seen.transactions || c.transactions}
	return err
}
