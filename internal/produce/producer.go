package produce

import (
	"context"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// Options is what a Producer may be given. Any field may be left out.
type Options struct {
	// Receipt is called for each stored record, in order.
	Receipt func(partition int, offset int64)
	// Journal notes each append, so that a server which takes over after a crash knows what was stored.
	Journal source.Journal
	// Room is used up by a Flush that finds the disk full.
	Room source.Room
	// HoldsKeysLock says that the caller holds Topic.KeysLock, for reading or writing, during each Flush.
	HoldsKeysLock bool
}

// Producer checks, routes and encodes records, and stores them at each Flush.
// It holds no memory between a Flush and the next record. It serves one goroutine.
type Producer struct {
	topic     *Topic
	partition int
	opts      Options

	pending     *pending // nil between a Flush and the next record
	stage       *Stage   // nil unless that keeps the records
	ofSlice     bool     // it encodes one slice for another producer
	expectedEnd *int64   // nil unless ExpectOffset was called

	// What has become of the records that were stored ahead of Flush.
	stored  int
	failure error
}

// NewProducer returns a producer for one partition, or one that routes over AllPartitions.
func (t *Topic) NewProducer(partition int, opts Options) (*Producer, error) {
	err := source.CheckWritable(t.owner)
	if partition != source.AllPartitions {
		err = t.checkWritable(partition)
	}
	if err != nil {
		return nil, err
	}
	return &Producer{topic: t, partition: partition, opts: opts}, nil
}

// ExpectOffset makes every later Flush conditional: it stores only if the first record
// gets this offset and each later one the next. Otherwise it stores nothing, and fails
// with fault.Exists. Call it before adding records. It needs one partition of a data folder.
func (p *Producer) ExpectOffset(offset int64) error {
	switch {
	case p.topic.traits.Remote:
		return fault.NotPermitted.Errorf("a Kafka cluster has no conditional append, since a producer cannot ask for an offset").
			Remedy("append without an offset, or use a data folder")
	case p.partition == source.AllPartitions:
		return fault.Invalid.Errorf("a conditional append needs a partition, since each has its own offsets")
	}
	p.expectedEnd = &offset
	return source.CheckOffset(offset)
}

// ExpectedOffset is the offset that the next record must get. It needs ExpectOffset.
func (p *Producer) ExpectedOffset() int64 { return *p.expectedEnd }

// CheckEnd returns the error that a Flush would get now if the partition ends elsewhere. It needs ExpectOffset.
func (p *Producer) CheckEnd() error {
	return p.topic.source.Partition(p.partition).(source.StorePartition).CheckEnd(*p.expectedEnd)
}

// begin returns the pending records. For the first since a Flush, it reads the clock and the settings.
func (p *Producer) begin() *pending {
	if p.pending == nil {
		info := p.topic.Info()
		if p.stage != nil {
			p.pending = p.stage.resume(&info)
		} else {
			p.pending = takePending()
		}
		p.pending.start(info, p.topic.shape(&info), p.topic.env.Now().UnixMilli())
	}
	return p.pending
}

func (t *Topic) shape(info *source.Info) batch.Shape {
	const largeBatchBytes = 4 << 20
	s := info.Settings
	shape := batch.ShapeFor(s.Compression, s.MaxMessageBytes, s.SegmentBytes)
	if t.traits.LargeBatches {
		shape.TargetBytes = int(min(s.MaxMessageBytes, s.SegmentBytes, largeBatchBytes))
	}
	if info.UnknownSettings {
		const defaultLimit = 1 << 20 // a broker that has it would refuse every larger batch once
		shape.TargetBytes = min(shape.TargetBytes, defaultLimit)
	}
	return shape
}

// Add takes a copy of a record, and returns its partition. A timestamp of batch.NoTimestamp means
// the time of the append. chosen is the partition that the record names, or AllPartitions.
// After an error the earlier records are still there to be flushed.
func (p *Producer) Add(rec *batch.Record, chosen int) (partition int, err error) {
	b := p.begin()
	expired, err := checkRecord(rec, &b.info, b.now)
	if err != nil {
		return 0, err
	}
	if chosen == source.AllPartitions {
		partition, err = p.route(rec.Key)
	} else {
		partition, err = chosen, p.checkChosen(&b.info, chosen)
		b.named = true
	}
	if err != nil {
		return 0, err
	}
	if expired {
		b.expired++
	}
	if rec.Timestamp == batch.NoTimestamp || b.appendTime() {
		rec.Timestamp = b.timestamp()
	}
	slot := b.slotOf(partition)
	b.builders[slot].Add(rec)
	if p.opts.Receipt != nil {
		b.order = append(b.order, slot)
	}
	return partition, nil
}

// Check returns the error that a record would get now, and changes nothing.
func (p *Producer) Check(rec *batch.Record, chosen int) error {
	info := p.topic.Info()
	if info.Deleted {
		return fault.TopicDeleted(info.Name)
	}
	if _, err := checkRecord(rec, &info, p.topic.env.Now().UnixMilli()); err != nil || chosen == source.AllPartitions {
		return err
	}
	return p.checkChosen(&info, chosen)
}

func (p *Producer) checkChosen(info *source.Info, chosen int) error {
	if p.partition != source.AllPartitions && chosen != p.partition {
		return fault.Invalid.Errorf("the record names partition %d but was written to partition %d", chosen, p.partition).
			Remedy("write it to the topic's own append file, or leave the partition out")
	}
	if chosen < 0 || chosen >= info.Partitions {
		return fault.Invalid.Errorf("%s has no partition %d: its last is %d", info.Name, chosen, info.Partitions-1)
	}
	return nil
}

// hasOnePartition reports whether all pending records go to the same one.
func (p *Producer) hasOnePartition() bool {
	return p.partition != source.AllPartitions || p.pending.info.Partitions == 1
}

// route places a record that names no partition.
func (p *Producer) route(key []byte) (int, error) {
	info := &p.pending.info
	if p.hasOnePartition() {
		return max(p.partition, 0), nil
	}
	if partition, placed := source.PartitionOfKey(key, info.Settings.Partitioner, info.Partitions); placed {
		return partition, nil
	}
	if p.ofSlice {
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

// Flush stores the records added since the last one, and returns how many of them,
// counted from the first, are known to be stored. In a data folder no others are.
// On a cluster, after an error with several partitions, later ones may be stored as well.
//
// The producer of a Stage stores nothing, and leaves the records to the stage.
func (p *Producer) Flush(ctx context.Context) (stored int, err error) {
	b := p.pending
	p.pending = nil
	if b == nil || p.stage != nil {
		return 0, nil
	}
	defer b.release()
	p.storeAhead(ctx, b)
	stored, err = p.stored, p.failure
	p.stored, p.failure = 0, nil
	return stored, err
}

// storeAhead stores some records and empties b, unless earlier ones have failed. It leaves the outcome for Flush to return.
func (p *Producer) storeAhead(ctx context.Context, b *pending) {
	if p.failure == nil {
		b.finish()
		stored, err := p.store(ctx, b, source.AppendOptions{Journal: p.opts.Journal, Room: p.opts.Room})
		p.stored, p.failure = p.stored+stored, err
	}
	b.empty()
}

// store appends finished batches, and gives their receipts.
func (p *Producer) store(ctx context.Context, b *pending, opts source.AppendOptions) (stored int, err error) {
	if b.info.Deleted {
		return 0, fault.TopicDeleted(b.info.Name)
	}
	records := b.count()
	if records == 0 {
		return 0, nil
	}
	for i := range b.writes {
		b.writes[i].ExpectedEnd = p.expectedEnd
	}
	if journal := opts.Journal; journal != nil {
		for _, slot := range b.order {
			journal.Route(int(slot), b.writes[slot].Partition)
		}
		if p.topic.traits.Remote {
			journal.MarkInDoubt()
		}
	}
	stored, err = p.topic.append(ctx, b.writes, opts, p.opts.HoldsKeysLock)
	if p.expectedEnd != nil {
		*p.expectedEnd += int64(stored)
	}
	if stored > 0 {
		p.noteStored(b)
	}
	if err != nil && len(b.writes) > 1 && stored < records {
		stored = 0 // those that are stored need not be the first ones
	}
	return stored, err
}

// noteStored gives the receipts.
func (p *Producer) noteStored(b *pending) {
	p.topic.warnExpired(p.partition, b.expired, b.now)
	for _, slot := range b.order {
		if w := &b.writes[slot]; w.Stored > 0 {
			if to, jumps := w.Jumps[w.FirstOffset]; jumps {
				w.FirstOffset = to
			}
			p.opts.Receipt(w.Partition, w.FirstOffset)
			w.FirstOffset++
			w.Stored--
		}
	}
}
