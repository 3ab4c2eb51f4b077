package local

import (
	"context"

	"topicfs/engine/internal/backend"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/takeover"
	"topicfs/partition"
)

// Append stores all the writes or none, so that the caller can repeat what was refused.
func (t *topic) Append(ctx context.Context, writes []backend.Write) {
	defer t.noteUnflushed()
	if len(writes) == 0 {
		return
	}
	s := t.store
	t.tryAppend(ctx, writes)
	if !anyFull(writes) {
		return
	}
	s.noteFull()
	s.jobs.makeRoom.within(makeRoomDelay)
	// Deleted segments are kept for file.delete.delay.ms. Unlink them now rather than refuse a record.
	s.freeRoom()
	if writes[0].Stored == 0 {
		t.tryAppend(ctx, writes)
	}
	for i := range writes {
		writes[i].Err = s.explainFull(writes[i].Err)
	}
}

func anyFull(writes []backend.Write) bool {
	for i := range writes {
		if err := writes[i].Err; err != nil && disk.IsFull(err) {
			return true
		}
	}
	return false
}

func (t *topic) tryAppend(ctx context.Context, writes []backend.Write) {
	parts := t.parts()
	// With room for one on the stack, the common case allocates nothing.
	shares, bytes := make([]partition.Write, 0, 1), 0
	for _, w := range writes {
		log, err := parts[w.Partition].openForAppend()
		if err != nil {
			for i := range writes {
				writes[i].Err = err
			}
			return
		}
		shares = append(shares, partition.Write{Log: log, Batches: w.Batches, ExpectedEnd: w.ExpectedEnd, Receipt: w.Receipt})
		bytes += len(w.Batches.Data)
	}
	partition.AppendAll(shares, bytes >= backend.TwoCoreBytes, takeover.JournalOf(ctx))
	for i := range writes {
		writes[i].FirstOffset, writes[i].Stored, writes[i].Err = shares[i].First, shares[i].Stored, shares[i].Err
	}
}

func (p *part) openForAppend() (*partition.Log, error) {
	log, err := p.openForWriting()
	if err == nil && p.store.reserve.short.Load() {
		err = p.store.restoreReserve()
	}
	return log, err
}
