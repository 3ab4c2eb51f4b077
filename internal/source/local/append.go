package local

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/source"
	"topicfs/partition"
)

// Append stores all the writes or none, so that the caller can repeat what was refused.
func (t *topic) Append(_ context.Context, writes []source.Write, opts source.AppendOptions) {
	t.append(writes, opts)
	for i := range writes {
		if w := &writes[i]; w.Stored > 0 && w.Receipt == nil {
			awaitAll(t.parts()[w.Partition].committing.underWay())
		}
	}
	if len(writes) > 0 && writes[0].Err == nil {
		if err := t.awaitArchiveOfWrite(); err != nil {
			for i := range writes {
				writes[i].Err = err
			}
		}
	}
}

func (t *topic) append(writes []source.Write, opts source.AppendOptions) {
	defer t.noteUnflushed()
	if len(writes) == 0 {
		return
	}
	s := t.store
	t.appending.RLock()
	defer t.appending.RUnlock()
	defer t.noteAppended(writes)
	t.tryOrdinaryAppend(writes, opts)
	if !anyFull(writes) {
		return
	}
	s.makeRoomForAppend()
	if writes[0].Stored == 0 {
		t.tryOrdinaryAppend(writes, opts)
	}
	if held, ok := opts.Room.(*room); ok && writes[0].Stored == 0 && anyFull(writes) {
		held.spend(writes, func() error {
			t.tryAppend(writes, opts, (*part).openForWriting)
			return writes[0].Err
		})
	}
	for i := range writes {
		writes[i].Err = s.explainFull(writes[i].Err)
	}
}

// makeRoomForAppend unlinks the deleted segments that are kept for file.delete.delay.ms, rather than refuse a record.
func (s *Store) makeRoomForAppend() {
	s.noteFull()
	s.jobs.makeRoom.within(makeRoomDelay)
	s.freeRoom()
}

// tryOrdinaryAppend leaves alone the store's reserve, and any space that room.spend has freed for another append.
func (t *topic) tryOrdinaryAppend(writes []source.Write, opts source.AppendOptions) {
	t.store.held.spending.RLock()
	defer t.store.held.spending.RUnlock()
	t.tryAppend(writes, opts, (*part).openForAppend)
}

func (t *topic) noteAppended(writes []source.Write) {
	now, parts := t.store.now().UnixNano(), t.parts()
	for i := range writes {
		if writes[i].Stored > 0 {
			parts[writes[i].Partition].appendedAt.Store(now)
			t.appendedAt.Store(now)
		}
	}
}

// Notify is partition.Log.Notify. It reports false if another process is the writer, or the log is not open.
func (p *part) Notify(call func() bool) (stop func(), ok bool) {
	log := p.log.Load()
	if log == nil || p.store.readOnly {
		return nil, false
	}
	return log.Notify(call), true
}

func (p *part) LastAppend() time.Time { return p.store.lastAppend(&p.appendedAt, p.Reader.LastAppend) }

func (t *topic) LastAppend() time.Time {
	return t.store.lastAppend(&t.appendedAt, func() time.Time { return source.LastAppendOf(t) })
}

// lastAppend asks the disk with find only once, unless another process is the writer.
// noted holds the answer in Unix nanoseconds, or 0 until there is one.
func (s *Store) lastAppend(noted *atomic.Int64, find func() time.Time) time.Time {
	if s.readOnly {
		return find()
	}
	const never = -1
	if noted.Load() == 0 {
		found := int64(never)
		if at := find(); !at.IsZero() {
			found = at.UnixNano()
		}
		noted.CompareAndSwap(0, found)
	}
	if at := noted.Load(); at != never {
		return time.Unix(0, at)
	}
	return time.Time{}
}

func anyFull(writes []source.Write) bool {
	return slices.ContainsFunc(writes, func(w source.Write) bool { return w.Err != nil && disk.IsFull(w.Err) })
}

func (t *topic) tryAppend(writes []source.Write, opts source.AppendOptions, open func(*part) (*partition.Log, error)) {
	parts := t.parts()
	// With room for one on the stack, the common case allocates nothing.
	shares := make([]partition.Write, 0, 1)
	for _, w := range writes {
		log, err := open(parts[w.Partition])
		if err = cmp.Or(err, t.store.archive.fenced()); err != nil {
			for i := range writes {
				writes[i].Err = err
			}
			return
		}
		shares = append(shares, partition.Write{Log: log, Batches: w.Batches, ExpectedEnd: w.ExpectedEnd, Receipt: w.Receipt})
	}
	partition.AppendAll(shares, opts.Journal)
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
