package retention

import (
	"context"
	"errors"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/segment"
)

// tally is what mapping saw of a segment, so that most need not be read again.
type tally struct {
	records    int
	keyless    int64
	tombstones bool
}

// chunk is a stretch of one segment on its way to the map.
type chunk struct {
	base       int64
	sightings  []sighting
	keyless    []int64 // offsets
	records    int
	tombstones bool
}

// A chunk is long enough to be worth handing over, and so short that the goroutine
// which takes it in keeps no append from a processor.
const (
	chunkRecords   = 4096
	chunksInFlight = 4
)

// mapKeys takes in as much of the offsets below end as the map holds, and sets p.to.
// Filling the map waits on memory about as long as reading takes, so the two overlap.
func (p *pass) mapKeys(ctx context.Context, segments []segment.Summary, end, mapBytes int64) error {
	p.keys = newKeyMap(mapBytes, end-p.from)
	p.to, p.tallies = end, map[int64]tally{}
	filled, spare := make(chan *chunk, chunksInFlight), make(chan *chunk, chunksInFlight)
	for range chunksInFlight {
		spare <- new(chunk)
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
			if putErr = p.takeIn(c); putErr != nil || p.to < end {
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

func (p *pass) readKeys(ctx context.Context, segments []segment.Summary, end int64, spare <-chan *chunk, filled chan<- *chunk) error {
	for _, s := range segments {
		var c *chunk
		to := min(s.Next, end)
		err := p.scan(ctx, max(s.Base, p.from), to, func(b batch.Batch) (int64, error) {
			if c == nil {
				c = <-spare
				*c = chunk{base: s.Base, sightings: c.sightings[:0], keyless: c.keyless[:0]}
			}
			if err := p.readBatch(b, c); err != nil {
				return 0, err
			}
			if c.records >= chunkRecords || b.NextOffset() >= to {
				filled <- c
				c = nil
			}
			return b.NextOffset(), nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) readBatch(b batch.Batch, c *chunk) error {
	var rec batch.Record
	for p.reader.Reset(b); p.reader.Next(&rec); {
		switch {
		case rec.Offset < p.from:
		case rec.Key == nil:
			c.keyless = append(c.keyless, rec.Offset)
		default:
			c.sightings = append(c.sightings, p.sight(rec.Key, rec.Offset))
			c.tombstones = c.tombstones || rec.Value == nil
		}
	}
	c.records += b.Count()
	return p.reader.Err()
}

func (p *pass) takeIn(c *chunk) error {
	taken, err := p.keys.putAll(c.sightings)
	if taken < len(c.sightings) {
		p.to = c.sightings[taken].offset
	}
	keyless, _ := slices.BinarySearch(c.keyless, p.to)
	seen := p.tallies[c.base]
	p.tallies[c.base] = tally{seen.records + c.records, seen.keyless + int64(keyless), seen.tombstones || c.tombstones}
	return err
}
