package engine

import (
	"context"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/source"
)

// Producer checks, routes and encodes records, and stores them at each Flush.
// It holds no memory between a Flush and the next record. It serves one goroutine.
type Producer struct {
	topic     *Topic
	partition int
	receipt   func(partition int, offset int64)
	pending   *pendingBatches
	room      source.Room // nil until HoldRoom

	largeBatches  bool
	inTransaction bool
	forked        bool
	expectedEnd   *int64 // nil unless ExpectOffset was called
}

// pendingBatches is the records added since the last Flush. They share one reading of the
// clock and of the topic's settings.
type pendingBatches struct {
	pool  *pendingPool
	info  source.Info
	shape batch.Shape
	now   int64

	slots      []int32 // by partition: 1 + its index in writes, or 0
	writes     []source.Write
	builders   []*batch.Builder // one for each of writes, followed by unused ones
	order      []int32          // each record's index in writes, if receipts are wanted
	expired    int
	background backgroundLines

	chunks  map[int][]batch.Set // by index in writes: what Hold has set aside
	chunked int                 // the bytes of them all
}

const largeBatchBytes = 4 << 20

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
	return &Producer{topic: t, partition: partition, receipt: receipt, largeBatches: t.engine.Source().Traits().LargeBatches}, nil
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

// HoldRoom keeps room on a data folder's disk for a record of this size that is yet to be added, in
// place of what it kept before. A Flush that finds the disk full then uses it. A size of 0 gives it back.
func (p *Producer) HoldRoom(size int) error {
	if p.room == nil {
		p.room = p.topic.newRoom(p.partition)
	}
	return p.room.Hold(size)
}

func (t *Topic) newRoom(partition int) source.Room {
	if keeper, ok := t.source.(source.StoreTopic); ok {
		return keeper.NewRoom(partition)
	}
	return noRoom{}
}

// noRoom is for a cluster, whose disks are the brokers'.
type noRoom struct{}

func (noRoom) Hold(int) error { return nil }

func (p *Producer) begin() *pendingBatches {
	if p.pending == nil {
		pool := writePool
		if p.inTransaction {
			pool = transactionPool
		}
		info := p.topic.Info()
		s := info.Settings
		shape := batch.ShapeFor(s.Compression, s.MaxMessageBytes, s.SegmentBytes)
		if p.largeBatches {
			shape.TargetBytes = int(min(s.MaxMessageBytes, s.SegmentBytes, largeBatchBytes))
		}
		if info.UnknownSettings {
			const defaultLimit = 1 << 20 // a broker that has it would refuse every larger batch once
			shape.TargetBytes = min(shape.TargetBytes, defaultLimit)
		}
		p.pending = pool.get()
		p.pending.start(info, shape, p.topic.engine.opts.Now().UnixMilli())
	}
	if b := p.pending; b.background.text != nil { // its lines were added first, so they must be stored first
		p.onlyBuilder().AddLines(b.background.take(), b.now, b.maxSafeLine())
	}
	return p.pending
}

func (b *pendingBatches) start(info source.Info, shape batch.Shape, now int64) {
	b.info, b.shape, b.now = info, shape, now
	if len(b.slots) < info.Partitions {
		b.slots = make([]int32, info.Partitions)
	}
}

// Add takes a copy of a record. A timestamp of batch.NoTimestamp means now, and
// is filled in. chosen is the partition that the record names, or AllPartitions.
// After an error the earlier records are still there to be flushed.
func (p *Producer) Add(rec *batch.Record, chosen int) error {
	_, err := p.add(rec, chosen)
	return err
}

func (p *Producer) add(rec *batch.Record, chosen int) (partition int, err error) {
	b := p.begin()
	if err := b.validate(rec); err != nil {
		return 0, err
	}
	if partition, err = p.route(rec.Key, chosen); err != nil {
		return 0, err
	}
	slot := b.slotOf(partition)
	b.builders[slot].Add(rec)
	if p.receipt != nil {
		b.order = append(b.order, slot)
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
	info := &p.pending.info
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
	if info.Partitions == 1 {
		return 0, nil
	}
	if partition, placed := source.PartitionOfKey(key, info.Settings.Partitioner, info.Partitions); placed {
		return partition, nil
	}
	if p.forked {
		return 0, errNeedsTurn
	}
	// If none can take writes, the last one tried gives the reason at Flush.
	var partition int
	for range info.Partitions {
		partition = int(p.topic.roundRobin.Add(1) % uint64(info.Partitions))
		if p.pending.slots[partition] != 0 || p.topic.source.Partition(partition).Writable() {
			break
		}
	}
	return partition, nil
}

func (b *pendingBatches) slotOf(partition int) int32 {
	if b.slots[partition] == 0 {
		if len(b.builders) == len(b.writes) {
			b.builders = append(b.builders, new(batch.Builder))
		}
		b.prepare(b.builders[len(b.writes)])
		b.writes = append(b.writes, source.Write{Partition: partition})
		b.slots[partition] = int32(len(b.writes))
	}
	return b.slots[partition] - 1
}

func (b *pendingBatches) prepare(builder *batch.Builder) { b.prepareAt(builder, 0) }

func (b *pendingBatches) prepareAt(builder *batch.Builder, offset int64) {
	builder.Reset(b.shape, offset)
	builder.SetStamp(batch.Stamp{AppendTime: b.info.Settings.LogAppendTime})
}

// Flush stores the records added since the last one, and returns how many of them,
// counted from the first, are known to be stored. In a data folder no others are.
// On a cluster, after an error with several partitions, later ones may be stored as well.
func (p *Producer) Flush(ctx context.Context) (stored int, err error) {
	b := p.pending
	if b == nil {
		return 0, nil
	}
	p.pending = nil
	defer b.release()
	if b.info.Deleted {
		return 0, fault.TopicDeleted(b.info.Name)
	}
	if len(b.writes) == 0 || b.builders[0].NextOffset() == 0 {
		return 0, nil
	}
	b.finish(p.expectedEnd)
	for _, slot := range b.order {
		savestate.JournalOf(ctx).Route(int(slot), b.writes[slot].Partition)
	}
	stored, err = p.store(ctx, b)
	if b.background.take() != nil && err == nil {
		b.writes[0] = source.Write{Partition: b.writes[0].Partition, Batches: b.background.builder.Finish()}
		var more int
		more, err = p.store(ctx, b)
		stored += more
	}
	p.giveReceipts(b)
	if b.expired > 0 {
		p.topic.warnExpired(p.partition, b)
	}
	return stored, err
}

func (b *pendingBatches) finish(expectedEnd *int64) {
	for i := range b.writes {
		b.writes[i].Batches, b.writes[i].ExpectedEnd = b.batchesOf(i), expectedEnd
	}
}

func (p *Producer) store(ctx context.Context, b *pendingBatches) (stored int, err error) {
	for i := range b.writes {
		b.writes[i].Room = p.room
	}
	stored, err = p.topic.appendBatches(ctx, b.writes)
	if p.expectedEnd != nil {
		*p.expectedEnd += int64(stored)
	}
	if err != nil && len(b.writes) > 1 && stored < b.count() {
		stored = 0 // those that are stored need not be the first ones
	}
	return stored, err
}

func (b *pendingBatches) count() (records int) {
	for _, builder := range b.builders[:len(b.writes)] {
		records += int(builder.NextOffset())
	}
	return records
}

func (p *Producer) giveReceipts(b *pendingBatches) {
	for _, slot := range b.order {
		if w := &b.writes[slot]; w.Stored > 0 {
			if to, jumps := w.Jumps[w.FirstOffset]; jumps {
				w.FirstOffset = to
			}
			p.receipt(w.Partition, w.FirstOffset)
			w.FirstOffset++
			w.Stored--
		}
	}
}

func (b *pendingBatches) release() {
	b.background.take()
	kept := b.background.builder.Cap()
	for _, builder := range b.builders {
		kept += builder.Cap()
	}
	if kept > b.pool.maxBytes {
		return
	}
	for _, w := range b.writes {
		b.slots[w.Partition] = 0
	}
	clear(b.writes)
	b.chunks, b.chunked = nil, 0
	b.info, b.writes, b.order, b.expired = source.Info{}, b.writes[:0], b.order[:0], 0
	b.pool.put(b)
}
