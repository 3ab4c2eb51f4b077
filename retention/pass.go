package retention

import (
	"context"
	"errors"
	"io"
	"math"

	"github.com/zeebo/xxh3"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

// pass is one round of compaction. It maps the keys of the offsets [from, to), and
// then drops what they supersede from all the log below to.
type pass struct {
	log    *partition.Log
	policy *settings.Topic
	now    int64
	result *Result
	needed tombstoneSet
	seed   uint64 // of the keys' hashes, so that no writer can make two collide

	start, from, to int64
	keys            keyMap
	latest          offsetSet              // the mapped offsets that have no key, or are the latest of theirs
	stats           map[int64]segmentStats // of the mapped segments, by base

	reader  batch.Reader
	kept    []bool // for each record of the batch that was filtered last
	entries []keyEntry
	packer  packer
	commits commits
}

func (p *pass) entryFor(key []byte, offset int64) keyEntry {
	return keyEntry{xxh3.Hash128Seed(key, p.seed), offset}
}

// scan visits the batches that hold the offsets [from, to), until visit returns to or
// more. visit returns the next offset that it needs, and scan seeks if that is far ahead.
// A dead batch is a marker, or holds aborted records.
func (p *pass) scan(ctx context.Context, from, to int64, visit func(b batch.Batch, dead bool) (next int64, err error)) error {
	const leapBatches = 32
	scanner := p.log.StreamAll(from)
	defer func() { scanner.Close() }()
	for from < to {
		b, err := scanner.Next(ctx, to)
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		}
		if err != nil {
			return err
		}
		if from, err = visit(b, b.Control() || scanner.IsAborted(b)); err != nil {
			return err
		}
		if from-b.NextOffset() > leapBatches*b.Span() {
			scanner.Close()
			scanner = p.log.StreamAll(from)
		}
	}
	return nil
}

// wanted returns the first offset, from the given one on, whose record may survive.
func (p *pass) wanted(offset int64) int64 {
	if offset < p.from || offset >= p.to {
		return offset
	}
	return min(p.latest.next(offset), p.to)
}

// filtered is what a pass makes of one batch. It lasts until the next is filtered.
// It keeps no records, since a batch may hold millions and each takes 100 bytes.
type filtered struct {
	start   batch.Reader // at the batch's first record
	digest  batch.Digest // of the survivors
	horizon int64        // for those of them below the pass's end
	changed bool
}

func (p *pass) filter(b batch.Batch) (filtered, error) {
	p.reader.Reset(b)
	p.kept = p.kept[:0]
	out, stamp := filtered{start: p.reader, digest: batch.EmptyDigest()}, b.Stamp()
	var records [128]batch.Record // few enough that their keys' slots stay in the nearest cache
	for count := len(records); count == len(records); {
		// The records from before the mapped range come first, one for each entry.
		entries := p.entries[:0]
		for count = 0; count < len(records) && p.reader.Next(&records[count]); count++ {
			if rec := &records[count]; rec.Offset < p.from {
				entries = append(entries, p.entryFor(rec.Key, rec.Offset))
			}
		}
		p.entries = entries
		p.keys.prefetch(entries)
		for i := range count {
			rec, kept := &records[i], false
			switch {
			case rec.Offset >= p.to:
				kept = true
			case rec.Offset < p.start, isTombstone(rec) && isPast(stamp.Horizon, p.now) && !p.needed.has(rec.Key):
			case rec.Offset < p.from:
				kept = rec.Key == nil || !p.keys.has(entries[i])
			default:
				kept = p.latest.has(rec.Offset)
			}
			p.kept = append(p.kept, kept)
			if !kept {
				out.changed = true
				continue
			}
			out.digest.Add(rec)
			if isTombstone(rec) && rec.Offset < p.to {
				out.horizon = p.horizonFor(stamp)
			}
		}
	}
	out.changed = out.changed || out.horizon != stamp.Horizon
	return out, p.reader.Err()
}

func isTombstone(rec *batch.Record) bool { return rec.Value == nil && rec.Key != nil }

// horizonFor starts delete.retention.ms once the values under a tombstone have been dropped.
func (p *pass) horizonFor(stamp batch.Stamp) int64 {
	keptMs := p.policy.DeleteRetentionMs
	if isPast(stamp.Horizon, p.now) {
		keptMs = max(keptMs, recheckMs) // it is still needed
	} else if stamp.Horizon != 0 {
		return stamp.Horizon
	}
	return max(p.now+min(keptMs, math.MaxInt64-p.now), 1)
}

// empties reports whether a segment is known to have no survivor.
func (p *pass) empties(s segment.Summary) bool {
	return !hasRecords(s) || p.wanted(s.Base) >= s.Next
}

// changes reports whether the pass alters a segment. It reads one only if it must.
// Any batch of a transaction is reason enough, since its marker is dropped wherever that lies.
func (p *pass) changes(ctx context.Context, s segment.Summary) (changed bool, err error) {
	switch seen := p.stats[s.Base]; {
	case isPast(s.Horizon, p.now):
		return true, nil
	case s.Base >= p.from && s.Next <= p.to: // all of it was mapped
		return seen.tombstones || seen.transactions || p.latest.count(s.Base, s.Next) != seen.records, nil
	case !hasRecords(s), p.from == p.to:
		return false, nil
	}
	err = p.scan(ctx, max(s.Base, p.start), min(s.Next, p.to), func(b batch.Batch, _ bool) (int64, error) {
		if changed = b.Transactional(); changed {
			return s.Next, nil
		}
		out, err := p.filter(b)
		if changed = out.changed; changed {
			return s.Next, err
		}
		return b.NextOffset(), err
	})
	return changed, err
}
