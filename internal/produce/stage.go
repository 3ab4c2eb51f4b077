package produce

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"weak"

	"topicfs/internal/base/batch"
	"topicfs/internal/source"
)

// Stage keeps the records of its Producer, however often that is flushed, until Store or Commit.
// They then get the clock and the settings of that moment, as if they had only just been added.
// It is of no more use after either, and serves one goroutine.
type Stage struct {
	Producer *Producer

	records      *pending
	encodedAgain *pending            // nil unless finish has had to
	outdated     bool                // some records were encoded under other settings than the present ones
	chunks       map[int][]batch.Set // by index in records.writes: the batches that Hold has set aside
	chunked      int                 // the bytes of them all
}

// lastStaged keeps the buffers of the last stage for the next, until the garbage collector runs. They stay out of
// pendingPool, where small writes would keep them alive. A sync.Pool of their own would hide them from other
// processors, and growing a second large buffer sets off the collections that take the first.
var lastStaged atomic.Pointer[weak.Pointer[pending]]

const (
	maxLastStagedBytes = 64 << 20
	// chunkBytes is how much of one partition a stage encodes into one buffer. Each time
	// that a larger one grew, the old and the new would both be in memory.
	chunkBytes = 32 << 20
)

// NewStage returns a stage for one partition or for AllPartitions. The journal, which may be nil, is for Store.
func (t *Topic) NewStage(partition int, journal source.Journal) (*Stage, error) {
	producer, err := t.NewProducer(partition, Options{Journal: journal})
	if err != nil {
		return nil, err
	}
	producer.stage = &Stage{Producer: producer}
	return producer.stage, nil
}

// resume returns the records so far, to which more are about to be added under these settings.
func (s *Stage) resume(info *source.Info) *pending {
	if b := s.records; b != nil {
		s.outdated = s.outdated || *b.info.Settings != *info.Settings || b.info.Partitions != info.Partitions
		return b
	}
	if last := lastStaged.Swap(nil); last != nil {
		s.records = last.Value()
	}
	if s.records == nil {
		s.records = new(pending)
	}
	s.records.staged = true
	return s.records
}

// Hold sets aside the batches that are encoded so far, if they are many, and returns the memory that all the
// records take. If that is over a limit, it first gives up the spare room that an earlier stage left in its buffers.
func (s *Stage) Hold(limit int) int {
	b := s.records
	if b == nil {
		return 0
	}
	for slot, builder := range b.builders[:len(b.writes)] {
		if builder.Len() >= chunkBytes {
			set, next := builder.Finish(), builder.NextOffset()
			if s.chunks == nil {
				s.chunks = map[int][]batch.Set{}
			}
			s.chunks[slot] = append(s.chunks[slot], batch.Set{Data: bytes.Clone(set.Data), Digests: slices.Clone(set.Digests)})
			s.chunked += len(set.Data)
			b.prepare(builder, next)
		}
	}
	if s.heldBytes() > limit {
		clear(b.builders[len(b.writes):])
		b.builders = b.builders[:len(b.writes)]
		for _, builder := range b.builders {
			if builder.Cap() > 2*builder.Len() {
				builder.MoveTo(nil)
			}
		}
	}
	return s.heldBytes()
}

func (s *Stage) heldBytes() (size int) {
	const partitionBytes = 512 // a builder and a write
	for _, builder := range s.records.builders {
		size += partitionBytes + builder.HeldBytes()
	}
	return size + s.chunked
}

// Store stores the records alone.
func (s *Stage) Store(ctx context.Context) error {
	defer s.release()
	ready, err := s.finish()
	if err == nil {
		_, err = ready.store(ctx, ready.pending, source.AppendOptions{Journal: s.Producer.opts.Journal})
	}
	return err
}

// finish gives the records the clock and the settings of this moment, and returns a producer whose pending batches they are.
func (s *Stage) finish() (*Producer, error) {
	p := s.Producer
	p.pending = nil // so that begin reads the clock and the settings again
	b := p.begin()
	b.finish()
	for slot, chunks := range s.chunks {
		b.writes[slot].Batches = join(append(chunks, *b.writes[slot].Batches))
		delete(s.chunks, slot)
	}
	if !s.outdated && canStampInPlace(b) {
		for _, w := range b.writes {
			w.Batches.StampUntimed(b.now, b.info.Settings.LogAppendTime)
		}
		return p, nil
	}
	again := &Producer{topic: p.topic, partition: p.partition}
	s.encodedAgain = again.begin()
	if err := again.addAgain(b); err != nil {
		return nil, fmt.Errorf("a staged record is no longer allowed, so nothing was stored: %w", err)
	}
	again.pending.finish()
	return again, nil
}

func (s *Stage) release() {
	if s.encodedAgain != nil {
		s.encodedAgain.release()
	}
	if s.records != nil && s.records.reset() <= maxLastStagedBytes {
		lastStaged.Store(new(weak.Make(s.records)))
	}
	s.records, s.encodedAgain, s.Producer.pending = nil, nil, nil
}

func join(sets []batch.Set) *batch.Set {
	var data [][]byte
	var digests []batch.Digest
	for _, set := range sets {
		data, digests = append(data, set.Data), append(digests, set.Digests...)
	}
	return &batch.Set{Data: bytes.Join(data, nil), Digests: digests}
}

// canStampInPlace reports whether each batch either has no timestamps, which its header can
// then give to all its records, or has only timestamps that are still allowed and are to be kept.
func canStampInPlace(b *pending) bool {
	s := b.info.Settings
	for _, w := range b.writes {
		for i, staged := range w.Batches.All() {
			oldest := w.Batches.Digests[i].MinTimestamp
			untimed := oldest == batch.NoTimestamp && staged.MaxTimestamp() == batch.NoTimestamp
			if !untimed && (oldest == batch.NoTimestamp || s.LogAppendTime || b.now-oldest > s.TimestampBeforeMaxMs) {
				return false
			}
		}
	}
	return true
}

// addAgain checks and encodes staged records anew. Those with a key are also placed
// anew, unless some record has named its partition: it is not known which did.
func (p *Producer) addAgain(staged *pending) error {
	var records batch.Reader
	var rec batch.Record
	for _, w := range staged.writes {
		for _, b := range w.Batches.All() {
			for records.Reset(b); records.Next(&rec); {
				chosen := w.Partition
				if rec.Key != nil && !staged.named {
					chosen = source.AllPartitions
				}
				if _, err := p.Add(&rec, chosen); err != nil {
					return err
				}
			}
			if err := records.Err(); err != nil {
				return err
			}
		}
	}
	return nil
}
