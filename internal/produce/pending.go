package produce

import (
	"sync"
	"sync/atomic"

	"topicfs/internal/base/batch"
	"topicfs/internal/source"
)

// pending is the records that a producer has encoded and not yet stored.
type pending struct {
	// The records of one Flush share one reading of the clock and of the topic's settings.
	info  source.Info
	shape batch.Shape
	now   int64
	// staged leaves the records without the time of their append, which is not known yet.
	staged bool

	slots    []int32 // by partition: 1 + its index in writes, or 0
	writes   []source.Write
	builders []*batch.Builder // one for each of writes, followed by unused ones
	order    []int32          // each record's index in writes, if receipts are wanted
	expired  int              // how many records are past retention already
	named    bool             // some record has named its partition
}

var (
	// A sync.Pool keeps an item for each processor, and a lone writer moves from one to the next. So lastPending
	// comes before pendingPool, or each of those items would in time grow to the size of that writer's largest write.
	lastPending atomic.Pointer[pending]
	pendingPool = sync.Pool{New: func() any { return new(pending) }}
	// slicePool is apart for the same reason: the buffers of slices can stay small.
	slicePool = sync.Pool{New: pendingPool.New}
)

// lastPending is never freed, so it takes less than the pools do.
const maxPooledBytes, maxLastBytes = 8 << 20, 2 << 20

func takePending() *pending {
	if b := lastPending.Swap(nil); b != nil {
		return b
	}
	return pendingPool.Get().(*pending)
}

func (b *pending) start(info source.Info, shape batch.Shape, now int64) {
	b.info, b.shape, b.now = info, shape, now
	if missing := info.Partitions - len(b.slots); missing > 0 {
		b.slots = append(b.slots, make([]int32, missing)...)
	}
}

// timestamp is for a record that brings none.
func (b *pending) timestamp() int64 {
	if b.staged {
		return batch.NoTimestamp
	}
	return b.now
}

// appendTime reports whether every record is to get timestamp, whatever it brings.
func (b *pending) appendTime() bool { return b.info.Settings.LogAppendTime && !b.staged }

func (b *pending) slotOf(partition int) int32 {
	if b.slots[partition] == 0 {
		if len(b.builders) == len(b.writes) {
			b.builders = append(b.builders, new(batch.Builder))
		}
		b.prepare(b.builders[len(b.writes)], 0)
		b.writes = append(b.writes, source.Write{Partition: partition})
		b.slots[partition] = int32(len(b.writes))
	}
	return b.slots[partition] - 1
}

func (b *pending) prepare(builder *batch.Builder, offset int64) {
	builder.Reset(b.shape, offset)
	builder.SetStamp(batch.Stamp{AppendTime: b.appendTime()})
}

func (b *pending) count() (records int) {
	for _, builder := range b.builders[:len(b.writes)] {
		records += int(builder.NextOffset())
	}
	return records
}

// finish puts the batches in the writes.
func (b *pending) finish() {
	for i := range b.writes {
		b.writes[i].Batches = b.builders[i].Finish()
	}
}

// join adds the records of a slice that follows b's own.
func (b *pending) join(later *pending) {
	for i, w := range later.writes {
		slot := b.slotOf(w.Partition)
		b.builders[slot].Join(later.builders[i])
	}
	b.expired += later.expired
	b.named = b.named || later.named
}

// empty drops the records, and keeps the clock and the settings for more.
func (b *pending) empty() {
	for _, w := range b.writes {
		b.slots[w.Partition] = 0
	}
	clear(b.writes)
	b.writes, b.order, b.expired, b.named = b.writes[:0], b.order[:0], 0, false
}

// reset drops all, and returns the size of the buffers that stay.
func (b *pending) reset() (keptBytes int) {
	b.empty()
	b.info, b.staged = source.Info{}, false
	for _, builder := range b.builders {
		keptBytes += builder.Cap()
	}
	return keptBytes
}

func (b *pending) release() {
	keptBytes := b.reset()
	if keptBytes <= maxLastBytes && lastPending.CompareAndSwap(nil, b) {
		return
	}
	if keptBytes <= maxPooledBytes {
		pendingPool.Put(b)
	}
}

func (b *pending) releaseSlice() {
	if b.reset() <= maxPooledBytes {
		slicePool.Put(b)
	}
}
