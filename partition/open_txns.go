package partition

import (
	"cmp"
	"math"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// OpenTxn is a transaction that has records in a log, and no marker yet.
type OpenTxn struct {
	ProducerID int64
	Epoch      int16
	// Its records lie among the offsets [First, Next).
	First, Next int64

	// A reader of another process's log may take it for ended before its marker comes.
	presumedEnded, presumedAborted bool
}

// openTxns follows a log's batches in order, and so knows where open transactions hold its readers up.
type openTxns struct {
	byProducer map[int64]*OpenTxn
	// abort is told of each aborted transaction before the stable offset passes it.
	abort func(batch.AbortedTxn)
	// lastEnd is the offset after the last batch of any transaction, or 0.
	lastEnd int64
	// contradicted is set once a marker has proved a presumption wrong.
	contradicted error
}

func (t *openTxns) follow(b batch.Batch) {
	if !b.Transactional() || b.Count() == 0 {
		return
	}
	t.lastEnd = max(t.lastEnd, b.NextOffset())
	txn := t.byProducer[b.ProducerID()]
	if !b.Control() {
		if txn == nil {
			txn = t.begin(b.ProducerID(), b.BaseOffset())
		}
		txn.Epoch, txn.Next = b.ProducerEpoch(), b.NextOffset()
		return
	}
	ends, aborts := b.Marker()
	if !ends || txn == nil {
		return
	}
	delete(t.byProducer, txn.ProducerID)
	if aborts {
		t.abort(batch.AbortedTxn{ProducerID: txn.ProducerID, First: txn.First, Last: b.BaseOffset(), Stable: t.stable(b.NextOffset())})
	} else if txn.presumedAborted {
		t.contradicted = fault.Stale.Errorf("the transaction from offset %d was taken for aborted, and has been committed", txn.First).
			Remedy("open the file again; open.transactions=abort is for a folder whose writer has stopped")
	}
}

func (t *openTxns) begin(producerID, first int64) *OpenTxn {
	if t.byProducer == nil {
		t.byProducer = map[int64]*OpenTxn{}
	}
	t.byProducer[producerID] = &OpenTxn{ProducerID: producerID, First: first, Next: first}
	return t.byProducer[producerID]
}

// presume lets readers pass the open transactions whose outcome is known, or is to be taken as known.
// It must be repeated after each new batch.
func (t *openTxns) presume(outcome func(OpenTxn) (committed, known bool)) {
	for _, txn := range t.byProducer {
		if !txn.presumedEnded {
			committed, known := outcome(*txn)
			txn.presumedEnded, txn.presumedAborted = known, known && !committed
		}
		if txn.presumedAborted {
			t.abort(batch.AbortedTxn{ProducerID: txn.ProducerID, First: txn.First, Last: math.MaxInt64})
		}
	}
}

// stable returns the stable offset of a log that ends at an offset.
func (t *openTxns) stable(end int64) int64 {
	if len(t.byProducer) == 0 { // as in most appends
		return end
	}
	for _, txn := range t.byProducer {
		if !txn.presumedEnded {
			end = min(end, txn.First)
		}
	}
	return end
}

func (t *openTxns) oldestFirst() (open []OpenTxn) {
	for _, txn := range t.byProducer {
		open = append(open, *txn)
	}
	slices.SortFunc(open, func(a, b OpenTxn) int { return cmp.Compare(a.First, b.First) })
	return open
}
