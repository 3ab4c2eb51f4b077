package producers

import (
	"cmp"
	"encoding/binary"
	"slices"

	"topicfs/internal/base/batch"
)

// Snapshot is a table as it was when its log ended at Offset.
type Snapshot struct {
	Offset    int64
	producers []producer
}

const offsetBytes = 8

// Snapshot copies the producers that have not expired. The caller keeps appends out meanwhile.
func (t *Table) Snapshot(end int64) Snapshot {
	r := t.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	t.forgetIdle(r.now().UnixMilli(), r.expirationMs)
	s := Snapshot{Offset: end, producers: make([]producer, 0, len(t.producers))}
	for _, p := range t.producers {
		s.producers = append(s.producers, *p)
	}
	return s
}

// Restore adds a snapshot's producers to the table.
func (t *Table) Restore(s Snapshot) {
	t.registry.mu.Lock()
	defer t.registry.mu.Unlock()
	for _, p := range s.producers {
		t.put(&p)
	}
}

// Empty reports whether the snapshot holds no producer.
func (s *Snapshot) Empty() bool { return len(s.producers) == 0 }

// Encode returns the snapshot as it is stored.
func (s *Snapshot) Encode() ([]byte, error) {
	return binary.Append(binary.BigEndian.AppendUint64(nil, uint64(s.Offset)), binary.BigEndian, s.producers)
}

// Decode is the inverse of Encode.
func Decode(encoded []byte) (s Snapshot, ok bool) {
	entryBytes := binary.Size(producer{})
	if len(encoded)%entryBytes != offsetBytes {
		return Snapshot{}, false
	}
	s = Snapshot{Offset: int64(binary.BigEndian.Uint64(encoded)), producers: make([]producer, len(encoded)/entryBytes)}
	_, err := binary.Decode(encoded[offsetBytes:], binary.BigEndian, s.producers)
	if err != nil || slices.ContainsFunc(s.producers, func(p producer) bool { return p.Count == 0 || p.Count > keptBatches }) {
		return Snapshot{}, false
	}
	return s, true
}

// Lookup asks a log for the batch at an offset. Where cleaning has been, the log cannot
// tell who wrote it, and says so with cleaned. Otherwise a nil batch means that there is none.
type Lookup func(offset int64) (b batch.Batch, cleaned bool, err error)

// Trim makes the snapshot agree with a log that ends at the given offset, and that may
// have lost its tail and then been written on. It reports whether that took a change.
//
// A log loses only its newest batches. So Trim drops the remembered ones, newest first, until it finds one that the log still has.
func (s *Snapshot) Trim(end int64, lookup Lookup) (changed bool, err error) {
	type claim struct {
		storedBatch
		owner *producer
	}
	var claims []claim
	for i := range s.producers {
		for _, stored := range s.producers[i].batches() {
			claims = append(claims, claim{stored, &s.producers[i]})
		}
	}
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Compare(b.Offset, a.Offset) })
	changed = s.Offset > end
	var validEnd int64
	for _, c := range claims {
		if next := c.Offset + int64(c.Records); next <= end {
			b, cleaned, err := lookup(c.Offset)
			if err != nil {
				return false, err
			}
			if cleaned || b != nil && b.BaseOffset() == c.Offset && b.NextOffset() == next &&
				b.ProducerID() == c.owner.ID && b.ProducerEpoch() == c.owner.Epoch && b.BaseSequence() == c.Sequence {
				validEnd = next
				break
			}
		}
		c.owner.Count--
		changed = true
	}
	if changed {
		s.Offset, s.producers = validEnd, slices.DeleteFunc(s.producers, func(p producer) bool { return p.Count == 0 })
	}
	return changed, nil
}

// Len counts the producers.
func (s *Snapshot) Len() int { return len(s.producers) }

// Since returns the producers that have written at or after an offset.
func (s *Snapshot) Since(offset int64) Snapshot {
	return Snapshot{s.Offset, slices.DeleteFunc(slices.Clone(s.producers), func(p producer) bool { return p.newest().Offset < offset })}
}

// With returns a snapshot that has the producers of both, as the later one has them.
func (s *Snapshot) With(later Snapshot) Snapshot {
	replaced := map[int64]bool{}
	for i := range later.producers {
		replaced[later.producers[i].ID] = true
	}
	kept := slices.DeleteFunc(slices.Clone(s.producers), func(p producer) bool { return replaced[p.ID] })
	return Snapshot{later.Offset, append(kept, later.producers...)}
}
