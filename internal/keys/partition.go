package keys

import (
	"bytes"
	"context"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// partitionIndex indexes the last record of each key in one partition.
type partitionIndex struct {
	number int
	log    source.Reader
	table  table
	start  int64 // keys below it have expired
	next   int64 // the first offset that is not yet indexed
	built  int   // how many entries there were after reading the log from its start
	// losses counts a cluster's truncations, or else the erasures, as of when the index was begun.
	losses int64

	// Compaction keeps a tombstone for delete.retention.ms. If the last catch-up is longer
	// ago than that, a tombstone may have come and gone unseen, and the index is rebuilt.
	caughtUpAt, deleteRetentionMs int64
	mayHaveMissed                 bool // a record may be gone from between caughtUpAt and now
}

func (p *partitionIndex) reset() { *p = partitionIndex{number: p.number, log: p.log} }

func (p *partitionIndex) find(key []byte) (keyEntry, bool) {
	entry, found := p.table.find(key)
	return entry, found && entry.offset >= p.start
}

// catchUp indexes the records that have arrived.
func (p *partitionIndex) catchUp(ctx context.Context, now, deleteRetentionMs int64) error {
	start, stable, err := p.log.Bounds(ctx)
	if err != nil {
		return err
	}
	var losses int64
	switch log := p.log.(type) {
	case source.Replicated:
		if losses, err = log.Truncations(ctx); err != nil {
			return err
		}
	case source.Erasable:
		losses = log.Erasures()
	}
	if losses != p.losses || stable < p.next || (p.next > 0 && start >= p.next) || p.mostlyDead(start) {
		p.reset()
	}
	p.losses = losses
	fresh := p.next == 0
	p.start, p.next = start, max(p.next, start)
	if err := p.readTo(ctx, stable); err != nil {
		return err
	}
	if !fresh && p.mayHaveMissed && now-p.caughtUpAt >= min(p.deleteRetentionMs, deleteRetentionMs) {
		p.reset()
		return p.catchUp(ctx, now, deleteRetentionMs)
	}
	if fresh {
		p.built = len(p.table.entries)
	}
	p.caughtUpAt, p.deleteRetentionMs, p.mayHaveMissed = now, deleteRetentionMs, false
	return nil
}

// mostlyDead reports whether deleted and expired keys have come to fill the index.
// It counts them only when the index has doubled.
func (p *partitionIndex) mostlyDead(start int64) bool {
	const minEntries = 1 << 16
	if len(p.table.entries) < 2*max(p.built, minEntries) {
		return false
	}
	p.built = len(p.table.entries)
	dead := 0
	for _, entry := range p.table.entries {
		if entry.deleted || entry.offset < start {
			dead++
		}
	}
	return dead > p.built/2
}

func (p *partitionIndex) readTo(ctx context.Context, end int64) error {
	for rec, err := range source.Records(ctx, p.log, p.next, end) {
		if err != nil {
			return err
		}
		p.mayHaveMissed = p.mayHaveMissed || rec.Offset > p.next
		p.next = rec.Offset + 1
		if indexable(rec.Key) {
			p.table.put(rec)
		}
	}
	if p.next < end {
		p.next, p.mayHaveMissed = end, true
	}
	return nil
}

// valueAt returns a copy of a record's value, or fault.Stale if the record is gone.
func (p *partitionIndex) valueAt(ctx context.Context, offset int64) ([]byte, error) {
	for rec, err := range source.Records(ctx, p.log, offset, offset+1) {
		if err != nil {
			return nil, err
		}
		if rec.Value != nil {
			return bytes.Clone(rec.Value), nil
		}
	}
	return nil, fault.Stale.Errorf("the key's record, at offset %d of partition %d, was cleaned away", offset, p.number)
}
