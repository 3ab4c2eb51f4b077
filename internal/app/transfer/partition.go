package transfer

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// partitionCopy copies one partition. One goroutine uses it at a time.
type partitionCopy struct {
	topic        *topicCopy
	number       int
	source, dest source.Partition
	target       target
	stopWatching func()

	at      position
	resumed bool  // whether at is known to be where the destination ends
	counted int64 // the offset up to which this partition is counted in offsetsDue
	records int64 // that this run has stored
	watched bool  // whether this run has copied from the source before, and so has seen its settings since
}

// target is what differs between a data folder's partition, which keeps offsets, and a cluster's.
type target interface {
	// locate returns the position to resume from. That is saved, unless there is no checkpoint (saved is nil) or the
	// destination has lost records since. The destination's records past the position are yet to be compared.
	locate(ctx context.Context, saved *position, dest bounds) (position, error)
	// offsets returns how the offsets correspond. It must be closed before the next store.
	offsets() (*offsetMap, error)
	// prepare comes once the position is verified, before any store.
	prepare(ctx context.Context, at *position) error
	// pack adds a batch's records from the chunk's position on, and skip leaves out the offsets up to next.
	pack(c *chunk, b batch.Batch) error
	skip(c *chunk, next int64) error
	// seal ends a chunk. store may then run while the next chunk is packed; no other methods run at the same time.
	seal(c *chunk) error
	store(ctx context.Context, c *chunk) error
}

type bounds struct{ start, end int64 }

func newPartitionCopy(t *topicCopy, number int) *partitionCopy {
	p := &partitionCopy{
		topic: t, number: number, source: t.source.Partition(number), dest: t.dest.Partition(number), stopWatching: func() {},
	}
	if appender, isCluster := t.dest.(source.ConditionalAppender); isCluster {
		path := filepath.Join(t.stateFolder, fmt.Sprint(number, ".offsets"))
		p.target = &clusterTarget{partitionCopy: p, appender: appender, mapFile: offsetFile{t.Disk, path}}
	} else {
		p.target = &folderTarget{p}
	}
	if t.Follow {
		p.stopWatching = p.source.Watch(t.wake)
	}
	return p
}

func (p *partitionCopy) moveTo(at position) {
	p.topic.offsetsDone.Add(at.Next - p.at.Next)
	p.at = at
	p.topic.change(func(s *state) { s.Positions[p.number] = at })
}

func (p *partitionCopy) warn(err error) {
	fault.Report(p.topic.Log, source.PathOf(p.topic.name.from, p.number), err)
}

// isBehind is true after an error too, so that copyNew runs and reports it.
func (p *partitionCopy) isBehind(ctx context.Context) bool {
	_, end, err := p.source.Bounds(ctx)
	p.countDue(end)
	return err != nil || end != p.at.Next
}

func (p *partitionCopy) countDue(end int64) {
	if from := max(p.counted, p.at.Next); end > from {
		p.topic.offsetsDue.Add(end - from)
		p.counted = end
	}
}

// copyNew reads the next chunk while it writes the last.
func (p *partitionCopy) copyNew(ctx context.Context) error {
	in, err := openBatches(ctx, p.source, p.at.Next, source.NoEnd)
	if err != nil {
		return err
	}
	defer in.Close()
	// The open scanner notices any later truncation by itself.
	if _, err := p.checkSource(ctx, p.at, bounds{in.start, in.end}); err != nil {
		return err
	}
	p.countDue(in.end)
	p.warnOfSize(ctx, in.next, in.end)

	ready := make(chan *chunk)
	var readErr error // it must not cancel the write of what came before it
	ctx, stopReading := context.WithCancel(ctx)
	var reading sync.WaitGroup
	defer reading.Wait()
	defer stopReading()
	from := p.at
	reading.Go(func() {
		defer close(ready)
		readErr = p.readChunks(ctx, in, from, ready)
	})
	for c := range ready {
		if err := p.write(ctx, c); err != nil {
			return err
		}
	}
	return readErr
}

func (p *partitionCopy) readChunks(ctx context.Context, in *batches, at position, ready chan<- *chunk) error {
	for at.Next < in.end {
		c := newChunk(at)
		err := p.fill(ctx, in, c)
		if err := p.target.seal(c); err != nil {
			return err
		}
		at = c.to
		select {
		case ready <- c:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fill leaves the chunk fit to be stored even after an error.
func (p *partitionCopy) fill(ctx context.Context, in *batches, c *chunk) error {
	if from := c.to.Next; in.start > from {
		c.lost = fault.Stale.Errorf("retention took the offsets %d-%d before they were copied", from, in.start-1).
			Remedy("copy more often, or raise the source's retention")
		c.passed = in.start - from
		return p.target.skip(c, in.start)
	}
	for c.bytes < chunkBytes {
		b, err := in.read(ctx)
		from := in.next
		switch {
		case err == nil:
			if err := p.add(c, b); err != nil {
				return err
			}
		case isEnd(err):
			return p.target.skip(c, in.end)
		case p.topic.SkipDamaged && in.skip(ctx, err):
			c.lost, c.passed = fault.Damaged.Errorf("passed over: %s", err.Error()), in.next-from
			return p.target.skip(c, in.next)
		case errors.As(err, new(locatedDamage)) && !p.topic.SkipDamaged:
			return fault.Damaged.Errorf("%w", err).Remedy("copy from a replica or a backup, or leave these out with --skip-damaged")
		default:
			return err
		}
	}
	return nil
}

func (p *partitionCopy) add(c *chunk, b batch.Batch) error {
	c.bytes += len(b)
	if timestamp := b.MaxTimestamp(); timestamp >= 0 && (c.oldest < 0 || timestamp < c.oldest) {
		c.oldest = timestamp
	}
	err := p.target.pack(c, b)
	if err == nil {
		c.to.Next = b.NextOffset()
	}
	return err
}

func (p *partitionCopy) write(ctx context.Context, c *chunk) error {
	t := p.topic
	// A loss is reported before the chunk is stored. Otherwise a kill in between would hide it from the next run too.
	if errors.Is(c.lost, fault.Damaged) {
		t.damaged.Add(c.passed)
	} else {
		t.lost.Add(c.passed)
	}
	if c.lost != nil {
		p.warn(c.lost)
	}
	p.warnOfAge(c.oldest)
	if len(c.set.Data) > 0 {
		if err := p.target.store(ctx, c); err != nil {
			return err
		}
	}
	p.moveTo(c.to)
	p.records += c.records
	t.records.Add(c.records)
	t.bytes.Add(int64(len(c.set.Data)))
	chunks.Put(c)
	return nil
}

const keepLonger = "raise it in the destination's config, or for new topics in --dest-config"

// warnOfAge and warnOfSize are only for a cluster, since a data folder does not clean a copy until it is promoted.
func (p *partitionCopy) warnOfAge(timestamp int64) {
	t := p.topic
	own, age := t.dest.Info().Settings, t.Now().UnixMilli()-timestamp
	if t.toCluster() && own.Delete && own.RetentionMs >= 0 && timestamp >= 0 && age > own.RetentionMs {
		t.warnOnce("retention.ms", fault.Invalid.Errorf(
			"the destination's retention.ms of %d will delete records that arrive, such as those from %s",
			own.RetentionMs, time.UnixMilli(timestamp).UTC().Format(time.RFC3339)).Remedy(keepLonger))
	}
}

func (p *partitionCopy) warnOfSize(ctx context.Context, from, to int64) {
	own := p.topic.dest.Info().Settings
	if !p.topic.toCluster() || !own.Delete || own.RetentionBytes < 0 {
		return
	}
	if size, err := p.source.EstimateBytes(ctx, from, to); err == nil && size > own.RetentionBytes {
		p.topic.warnOnce("retention.bytes", fault.Invalid.Errorf(
			"the destination's retention.bytes of %d will delete records that arrive: partition %d gets about %d bytes",
			own.RetentionBytes, p.number, size).Remedy(keepLonger))
	}
}
