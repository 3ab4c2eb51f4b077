package partition

import (
	"errors"
	"fmt"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/segment"
)

// Write is one log's share of AppendAll, and what became of it.
type Write struct {
	Log     *Log
	Batches *batch.Set
	// ExpectedEnd, unless nil, refuses the append with fault.Exists if the log ends elsewhere, or has an open transaction.
	ExpectedEnd *int64
	// Receipt, unless nil, is filled in for a Kafka client's batches. One with a producer id
	// is then checked against that producer's earlier ones, and a retry stores nothing.
	Receipt *producers.Receipt

	// Stored records got the offsets from First on. It counts all of them or none.
	First  int64
	Stored int
	// Err may be set with a full count, if the records are stored but not synced.
	Err error

	// ends, unless nil, is the first offset of the transaction that the batch is the marker of.
	ends *int64
	// alone says that nothing else stands or falls with it.
	alone bool
	// What is written but not yet published: first to the active segment, and
	// then to new ones that the log does not list yet.
	active  pendingWrite
	created []pendingWrite
	records int // in all of them
}

// pendingWrite is batches that lie past the end of a segment.
type pendingWrite struct {
	segment *segment.Segment
	batches batch.Set
	next    int64
}

// check notes the log's end, and returns any reason not to write there. It needs appendMu.
func (w *Write) check() error {
	w.First = w.Log.end.Load()
	if err := w.Log.WriteError(); err != nil {
		return err
	}
	if w.ExpectedEnd != nil {
		if err := w.Log.checkEnd(*w.ExpectedEnd); err != nil {
			return err
		}
	}
	if w.ends != nil {
		w.checkMarker()
	}
	if w.Receipt != nil && len(w.Batches.Data) > 0 {
		return w.checkProducer()
	}
	return nil
}

// CheckEnd returns the error that a Write with this ExpectedEnd would get now.
func (l *Log) CheckEnd(expected int64) error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	return l.checkEnd(expected)
}

func (l *Log) checkEnd(expected int64) error {
	switch stable, end := l.stable.Load(), l.end.Load(); {
	case expected != end:
		return fault.Exists.Errorf("the partition's next offset is %d, not %d, so nothing was stored", end, expected)
	case stable < end: // the writer cannot have read all that comes before its records
		return fault.Exists.Errorf("a transaction is open since offset %d, so nothing was stored", stable)
	}
	return nil
}

// write puts the batches in files, where no reader of the log sees them. It needs
// appendMu, which stays held until publish or, after an error, rollback.
func (w *Write) write() {
	l := w.Log
	if len(w.Batches.Data) == 0 {
		return
	}
	// The watermark hides a write from other processes until it is whole. A single batch can do
	// without, since its checksum hides it, so it may use the last room on a full disk.
	if err := l.opts.Watermark.Begin(w.First); err != nil && (!w.alone || len(w.Batches.Data) > batch.Batch(w.Batches.Data).Size()) {
		w.Err = err
		return
	}
	rest := *w.Batches
	if l.opts.LeaderEpoch != nil {
		rest.SetLeaderEpoch(l.opts.LeaderEpoch())
	}
	fitting := l.active.segment.Fit(rest, l.limits())
	if len(fitting.Data) == 0 || l.txns.lastEnd > 0 && l.active.segment.AbortedCount() >= maxAbortedPerSegment {
		// The new segment is still empty, so this roll need not be undone if the write fails.
		if w.Err = l.roll(); w.Err != nil {
			return
		}
		fitting = l.active.segment.Fit(rest, l.limits())
	}
	w.active.segment = l.active.segment
	for last := &w.active; ; {
		var records int
		if last.next, records, w.Err = last.segment.Write(fitting); w.Err != nil {
			return
		}
		last.batches = fitting
		w.records += records
		rest = batch.Set{Data: rest.Data[len(fitting.Data):], Digests: rest.Digests[len(fitting.Digests):]}
		if len(rest.Data) == 0 {
			return
		}
		var created *segment.Segment
		if created, w.Err = l.createSegment(last.next); w.Err != nil {
			return
		}
		w.created = append(w.created, pendingWrite{segment: created})
		last, fitting = &w.created[len(w.created)-1], created.Fit(rest, l.limits())
	}
}

// publish moves the log's end before each roll, since the cleaner takes a closed
// segment to be readable to its end.
func (w *Write) publish() {
	if w.active.segment == nil {
		return
	}
	w.active.publish(w.Log)
	for _, p := range w.created {
		w.Log.rollTo(p.segment)
		p.publish(w.Log)
	}
	w.Stored = w.records
	if batch.Batch(w.Batches.Data).Transactional() { // as all of them are, or none
		for _, b := range w.Batches.All() {
			w.Log.txns.follow(b)
		}
	}
	w.Log.advanceStable()
	if b := batch.Batch(w.Batches.Data); w.Receipt != nil && b.ProducerID() >= 0 {
		w.Log.producers.Add(b)
	}
	w.endWatermark()
	// Under appendMu, or Close could take the log for unchanged and skip its sync.
	w.Log.markDirty(false)
}

func (w *Write) endWatermark() {
	if err := w.Log.opts.Watermark.End(w.Log.end.Load()); err != nil {
		w.Log.opts.Warn(fmt.Errorf("other processes may not see the last write before the next: %w", err))
	}
}

func (p *pendingWrite) publish(l *Log) {
	p.segment.Publish(p.batches)
	l.end.Store(p.next)
}

// rollback undoes write, newest first, so that a crash meanwhile leaves no hole.
// If it cannot, the log fails.
func (w *Write) rollback() {
	var err error
	for _, p := range slices.Backward(w.created) {
		// Once the file is durably empty, no power cut brings its records back with its name.
		err = errors.Join(err, p.rollback(), p.segment.Remove())
		w.Log.syncer.newNames.Store(true)
	}
	err = errors.Join(err, w.active.rollback())
	if err != nil {
		w.Err = w.Log.fail(fmt.Errorf("it may hold records of a write that was refused: %w", err))
	} else if errors.Is(w.Err, segment.ErrTailUnknown) {
		w.Err = w.Log.fail(w.Err)
	} else {
		w.endWatermark()
	}
}

func (p *pendingWrite) rollback() error {
	if len(p.batches.Data) == 0 {
		return nil
	}
	return p.segment.CutBack()
}
