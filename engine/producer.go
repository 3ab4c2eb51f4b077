package engine

import (
	"context"
	"sync"

	"topicfs/engine/internal/backend"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// Producer checks, routes and encodes records, and stores them at each Flush.
// It holds no memory between a Flush and the next record. It serves one goroutine.
type Producer struct {
	topic     *Topic
	partition int
	receipt   func(partition int, offset int64)
	round     *round

	largeBatches bool
	expectedEnd  *int64 // nil unless ExpectOffset was called
}

// round is the records added since the last Flush. They share one reading of the
// clock and of the topic's settings.
type round struct {
	info  backend.Info
	shape batch.Shape
	now   int64

	slots    []int32 // by partition: 1 + its place in writes, or 0
	writes   []backend.Write
	builders []*batch.Builder // in step with writes, then spares
	order    []int32          // each record's place in writes, if receipts are wanted
	expired  int
	later    laterLines
}

const largeBatchBytes = 4 << 20

var roundPool = sync.Pool{New: func() any { return new(round) }}

// NewProducer returns a producer for one partition, or one that routes over
// AllPartitions. Unless receipt is nil, Flush calls it for each stored record, in order.
func (t *Topic) NewProducer(partition int, receipt func(partition int, offset int64)) (*Producer, error) {
	if err := t.engine.checkWritable(); err != nil {
		return nil, err
	}
	if partition != AllPartitions {
		if err := t.checkPartition(partition, fault.NotFound); err != nil {
			return nil, err
		}
	}
	return &Producer{topic: t, partition: partition, receipt: receipt, largeBatches: t.engine.Traits().LargeBatches}, nil
}

// ExpectOffset makes every later Flush conditional: it stores only if the first record
// gets this offset and each later one the next. Otherwise it stores nothing, and fails
// with ErrExists. Call it before adding records. It needs one partition of a data folder.
func (p *Producer) ExpectOffset(offset int64) error {
	if err := p.topic.checkExpectedEnd(p.partition, offset); err != nil {
		return err
	}
	p.expectedEnd = &offset
	return nil
}

func (p *Producer) begin() *round {
	if p.round == nil {
		r := roundPool.Get().(*round)
		r.info = p.topic.Info()
		s := r.info.Settings
		r.shape = batch.ShapeFor(s.Compression, s.MaxMessageBytes, s.SegmentBytes)
		if p.largeBatches {
			r.shape.TargetBytes = int(min(s.MaxMessageBytes, s.SegmentBytes, largeBatchBytes))
		}
		r.now = p.topic.engine.opts.Now().UnixMilli()
		if len(r.slots) < r.info.Partitions {
			r.slots = make([]int32, r.info.Partitions)
		}
		p.round = r
	}
	if r := p.round; r.later.text != nil { // it must come before whatever is added now
		p.onlyBuilder().AddLines(r.later.take(), r.now, r.longestSafeLine())
	}
	return p.round
}

// Add takes a copy of a record. A timestamp of batch.NoTimestamp means now, and
// is filled in. chosen is the partition that the record names, or AllPartitions.
// After an error the earlier records are still there to be flushed.
func (p *Producer) Add(rec *batch.Record, chosen int) error {
	_, err := p.add(rec, chosen)
	return err
}

func (p *Producer) add(rec *batch.Record, chosen int) (partition int, err error) {
	r := p.begin()
	if err := r.admit(rec); err != nil {
		return 0, err
	}
	if partition, err = p.route(rec.Key, chosen); err != nil {
		return 0, err
	}
	slot := r.slotOf(partition)
	r.builders[slot].Add(rec)
	if p.receipt != nil {
		r.order = append(r.order, slot)
	}
	return partition, nil
}

// Check returns the error that a record would get for its size or its missing key,
// so that a writer can refuse one that is not yet complete.
func (p *Producer) Check(rec *batch.Record) error {
	info := p.topic.Info()
	if info.Deleted {
		return fault.TopicDeleted(info.Name)
	}
	return checkRecord(rec, &info)
}

func (p *Producer) route(key []byte, chosen int) (int, error) {
	info := &p.round.info
	switch {
	case p.partition != AllPartitions:
		if chosen != AllPartitions && chosen != p.partition {
			return 0, fault.Invalid.Errorf("the record names partition %d but was written to partition %d", chosen, p.partition).
				Remedy("write it to the topic's own append file, or leave the partition out")
		}
		return p.partition, nil
	case chosen != AllPartitions:
		if chosen < 0 || chosen >= info.Partitions {
			return 0, fault.Invalid.Errorf("%s has no partition %d: its last is %d", info.Name, chosen, info.Partitions-1)
		}
		return chosen, nil
	}
	if partition, placed := backend.PartitionOfKey(key, info.Settings.Partitioner, info.Partitions); placed {
		return partition, nil
	}
	// If none can take writes, the last one tried gives the reason at Flush.
	var partition int
	for range info.Partitions {
		partition = int(p.topic.turn.Add(1) % uint64(info.Partitions))
		if p.round.slots[partition] != 0 || p.topic.source.Partition(partition).Writable() {
			break
		}
	}
	return partition, nil
}

func (r *round) slotOf(partition int) int32 {
	if r.slots[partition] == 0 {
		if len(r.builders) == len(r.writes) {
			r.builders = append(r.builders, new(batch.Builder))
		}
		r.prepare(r.builders[len(r.writes)])
		r.writes = append(r.writes, backend.Write{Partition: partition})
		r.slots[partition] = int32(len(r.writes))
	}
	return r.slots[partition] - 1
}

func (r *round) prepare(builder *batch.Builder) {
	builder.Reset(r.shape, 0)
	builder.SetStamp(batch.Stamp{AppendTime: r.info.Settings.LogAppendTime})
}

// Flush stores the records added since the last one, and returns how many of them,
// counted from the first, are known to be stored. In a data folder no others are.
// On a cluster, after an error with several partitions, later ones may be stored as well.
func (p *Producer) Flush(ctx context.Context) (stored int, err error) {
	r := p.round
	if r == nil {
		return 0, nil
	}
	p.round = nil
	defer r.release()
	if r.info.Deleted {
		return 0, fault.TopicDeleted(r.info.Name)
	}
	if len(r.writes) == 0 || r.builders[0].NextOffset() == 0 {
		return 0, nil
	}
	for i := range r.writes {
		r.writes[i].Batches, r.writes[i].ExpectedEnd = r.builders[i].Finish(), p.expectedEnd
	}
	stored, err = p.store(ctx, r)
	if r.later.take() != nil && err == nil {
		r.writes[0] = backend.Write{Partition: r.writes[0].Partition, Batches: r.later.builder.Finish()}
		var more int
		more, err = p.store(ctx, r)
		stored += more
	}
	p.giveReceipts(r)
	if r.expired > 0 {
		p.topic.warnExpired(p.partition, r)
	}
	return stored, err
}

func (p *Producer) store(ctx context.Context, r *round) (stored int, err error) {
	stored, err = p.topic.appendBatches(ctx, r.writes)
	if p.expectedEnd != nil {
		*p.expectedEnd += int64(stored)
	}
	if err != nil && len(r.writes) > 1 && stored < r.count() {
		stored = 0 // those that are stored need not be the first ones
	}
	return stored, err
}

func (r *round) count() (records int) {
	for _, builder := range r.builders[:len(r.writes)] {
		records += int(builder.NextOffset())
	}
	return records
}

func (p *Producer) giveReceipts(r *round) {
	for _, slot := range r.order {
		if w := &r.writes[slot]; w.Stored > 0 {
			if to, jumps := w.Jumps[w.FirstOffset]; jumps {
				w.FirstOffset = to
			}
			p.receipt(w.Partition, w.FirstOffset)
			w.FirstOffset++
			w.Stored--
		}
	}
}

func (r *round) release() {
	// Buffers that grew for one huge record are left to the garbage collector.
	const mostKeptBytes = 8 << 20
	r.later.take()
	kept := r.later.builder.Cap()
	for _, builder := range r.builders {
		kept += builder.Cap()
	}
	if kept > mostKeptBytes {
		return
	}
	for _, w := range r.writes {
		r.slots[w.Partition] = 0
	}
	clear(r.writes)
	r.info, r.writes, r.order, r.expired = backend.Info{}, r.writes[:0], r.order[:0], 0
	roundPool.Put(r)
}
