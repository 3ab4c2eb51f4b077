package partition

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// maxAbortedPerSegment makes the log roll. Each aborted transaction takes room in memory and in the
// manifest until its segment is rewritten, and only a closed segment can be.
const maxAbortedPerSegment = 10_000

// CheckDecided refuses work that reaches up to an offset of the log, if a transaction below that is open.
func (l *Log) CheckDecided(offset int64) error {
	l.appendMu.Lock() // within an append, the stable offset lags behind the end even without a transaction
	defer l.appendMu.Unlock()
	if stable := l.stable.Load(); stable < offset {
		return fault.Busy.Errorf("a transaction is open since offset %d", stable).
			Remedy("try again once it has ended; status names it, and abort in ctl ends it")
	}
	return nil
}

// End returns the offset that the next record gets.
func (l *Log) End() int64 { return l.end.Load() }

// Stable returns the first offset of the oldest open transaction, or else the log's end.
func (l *Log) Stable() int64 { return l.stable.Load() }

// shownEnd is where the log ends for its readers.
func (l *Log) shownEnd() int64 {
	if l.opts.ReadUncommitted {
		return l.end.Load()
	}
	return l.stable.Load()
}

// advanceStable follows each change of the log's end. It needs appendMu.
func (l *Log) advanceStable() {
	if l.opts.Outcome != nil {
		l.txns.presume(l.opts.Outcome)
	}
	l.transactionsEnd.Store(l.txns.lastEnd)
	l.stable.Store(max(l.txns.stable(l.end.Load()), l.stable.Load()))
}

// OpenTransactions returns the open transactions, oldest first.
func (l *Log) OpenTransactions() []OpenTxn {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	return l.txns.oldestFirst()
}

// OpenTransaction returns a producer's open transaction, if it has one.
func (l *Log) OpenTransaction(producerID int64) (OpenTxn, bool) {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if txn := l.txns.byProducer[producerID]; txn != nil {
		return *txn, true
	}
	return OpenTxn{}, false
}

// EndTransaction appends the marker of the transaction that begins at first, if that is still open. So a second call cannot
// end the producer's next one. It syncs nothing, whatever the settings: the caller has made the outcome durable elsewhere.
func (l *Log) EndTransaction(producerID, first int64, epoch int16, commit bool) error {
	writes := []Write{{Log: l, Batches: batch.NewMarker(producerID, epoch, commit, l.opts.Now().UnixMilli()), ends: &first}}
	if err := storeAll(writes, []*Log{l}, nil); err != nil {
		return err
	}
	wakeReaders(writes)
	return nil
}

// checkMarker leaves nothing to write if the transaction has ended already. It needs appendMu.
func (w *Write) checkMarker() {
	if txn := w.Log.txns.byProducer[batch.Batch(w.Batches.Data).ProducerID()]; txn == nil || txn.First != *w.ends {
		w.Batches = &batch.Set{}
	}
}

// addAborted tells each segment that a transaction reaches into.
func (l *Log) addAborted(txn batch.AbortedTxn) {
	for _, s := range l.segmentsFrom(txn.First).segments {
		if s.Base() <= txn.Last {
			s.AddAborted(txn)
		}
	}
}

// copyAborted is for a segment that takes another's place with the same batches.
func copyAborted(to, from *segment.Segment) {
	for _, txn := range from.Aborted(0, from.Summary().Next) {
		to.AddAborted(txn)
	}
}

// SkipHidden moves an offset on over the markers and the aborted records that follow it.
func (l *Log) SkipHidden(ctx context.Context, offset int64) (int64, error) {
	start, end := l.Bounds()
	if offset < start || offset >= min(end, l.transactionsEnd.Load()) {
		return offset, nil
	}
	scanner := l.Stream(offset)
	defer scanner.Close()
	b, err := scanner.Next(ctx, end)
	if errors.Is(err, io.EOF) && !errors.Is(err, fault.Damaged) {
		return end, nil
	} else if err != nil {
		return offset, err
	}
	return max(b.BaseOffset(), offset), nil
}

// transactionState is what a manifest says of transactions. It is zero for a log that has had none.
type transactionState struct {
	// No transaction that began below stable is open, so recovery finds the open ones by reading on from there.
	stable  int64
	lastEnd int64 // as in openTxns
	aborted []abortedIn
}

// abortedIn is an aborted transaction, and the base of one segment that it reaches into.
type abortedIn struct {
	Segment int64
	batch.AbortedTxn
}

// takeTransactions describes the transactions in segments that end at next. That holds once the log is durable up to end.
func (l *Log) takeTransactions(segments []*segment.Segment, next int64) (state transactionState, end int64) {
	l.appendMu.Lock()
	state.stable, state.lastEnd, end = min(l.stable.Load(), next), l.txns.lastEnd, l.end.Load()
	l.appendMu.Unlock()
	if state.lastEnd == 0 {
		return transactionState{}, next
	}
	for _, s := range segments {
		for _, txn := range s.Aborted(0, end) {
			if txn.Last >= next { // recovery must tell the later segments of it
				state.stable = min(state.stable, txn.First)
			}
			if txn.Last < end {
				state.aborted = append(state.aborted, abortedIn{s.Base(), txn})
			}
		}
	}
	return state, end
}

// byMarker returns the aborted transactions that belong in each segment's .txnindex.
func (state *transactionState) byMarker(segments []*segment.Segment) map[*segment.Segment][]batch.AbortedTxn {
	listed, seen := map[*segment.Segment][]batch.AbortedTxn{}, map[int64]bool{}
	for _, txn := range state.aborted {
		if s := segments[indexOf(segments, txn.Last)]; !seen[txn.Last] && txn.Last < s.Summary().Next {
			listed[s], seen[txn.Last] = append(listed[s], txn.AbortedTxn), true
		}
	}
	return listed
}

// saveTxnIndexes fails only with the log. Any other trouble waits for the next checkpoint, since topicfs does not read these files.
func (l *Log) saveTxnIndexes(segments []*segment.Segment, state *transactionState) error {
	if state.lastEnd == 0 {
		return nil
	}
	listed := state.byMarker(segments)
	for _, s := range segments {
		switch err := s.SaveTxnIndex(listed[s]); {
		case errors.Is(err, disk.ErrReplacedUnsynced):
			return l.fail(err)
		case err != nil && !disk.IsFull(err):
			l.opts.Warn(err)
		}
	}
	return nil
}

// loadTransactions takes up a manifest whose segments the log has, and reads them for the transactions that were open.
func (l *Log) loadTransactions(m *manifest) error {
	state := &m.transactions
	if state.lastEnd == 0 {
		return nil
	}
	l.txns.lastEnd = max(l.txns.lastEnd, state.lastEnd)
	for _, txn := range state.aborted {
		l.segments[indexOf(l.segments, txn.Segment)].AddAborted(txn.AbortedTxn)
	}
	return l.replay(state.stable, m.next(), l.txns.follow)
}
