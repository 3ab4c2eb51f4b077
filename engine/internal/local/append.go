package local

import (
	"context"
	"sync"
	"sync/atomic"

	"topicfs/engine/internal/backend"
	"topicfs/internal/batch"
	"topicfs/internal/disk"
)

func (t *topic) Append(_ context.Context, writes []backend.Write) {
	parts, bytes := t.parts(), 0
	for i := range writes {
		bytes += len(writes[i].Batches.Data)
	}
	if len(writes) > 1 && bytes >= backend.TwoCoreBytes {
		appendOnTwoCores(parts, writes)
	} else {
		for i := range writes {
			parts[writes[i].Partition].append(&writes[i])
		}
	}
	t.noteUnflushed()
}

func appendOnTwoCores(parts []*part, writes []backend.Write) {
	var taken atomic.Int64
	work := func() {
		for i := taken.Add(1) - 1; i < int64(len(writes)); i = taken.Add(1) - 1 {
			parts[writes[i].Partition].append(&writes[i])
		}
	}
	var helper sync.WaitGroup
	helper.Go(work)
	work()
	helper.Wait()
}

func (p *part) append(w *backend.Write) {
	s := p.store
	if w.FirstOffset, w.Stored, w.Err = p.tryAppend(w.Batches); w.Err == nil || !disk.IsFull(w.Err) {
		return
	}
	s.noteFull()
	s.jobs.makeRoom.within(makeRoomDelay)
	// Files that only wait out their delay are no reason to refuse a record.
	s.freeRoom()
	if rest := batchesAfter(*w.Batches, w.Stored); len(rest.Data) > 0 {
		first, stored, err := p.tryAppend(&rest)
		if next := w.FirstOffset + int64(w.Stored); w.Stored == 0 {
			w.FirstOffset = first
		} else if stored > 0 && first != next {
			w.Jumps = map[int64]int64{next: first}
		}
		w.Stored, w.Err = w.Stored+stored, err
	}
	w.Err = s.explainFull(w.Err)
}

func (p *part) tryAppend(set *batch.Set) (first int64, stored int, err error) {
	log, err := p.openForWriting()
	if err == nil && p.store.reserve.short.Load() {
		err = p.store.restoreReserve()
	}
	if err != nil {
		return 0, 0, err
	}
	return log.Append(set)
}

// batchesAfter drops the batches that hold the first records of a set.
func batchesAfter(set batch.Set, records int) batch.Set {
	for records > 0 {
		b := batch.Batch(set.Data)
		records -= b.Count()
		set = batch.Set{Data: set.Data[b.Size():], LineBytes: set.LineBytes[1:]}
	}
	return set
}
