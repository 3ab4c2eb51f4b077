package batch

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// The types of the control records that end a transaction.
const abortMarker, commitMarker = 0, 1

// NewMarker returns the control batch that ends a producer's transaction.
func NewMarker(producerID int64, epoch int16, commit bool, timestamp int64) *Set {
	// The key is a version and a type, and the value a version and the coordinator's epoch.
	key, value := []byte{0, 0, 0, abortMarker}, make([]byte, 6)
	if commit {
		key[3] = commitMarker
	}
	var builder Builder
	builder.Reset(Shape{}, 0)
	builder.Add(&Record{Timestamp: timestamp, Key: key, Value: value})
	marker := Batch(builder.Finish().Data)
	marker.setAttributes(transactionalFlag | controlFlag)
	marker.SetProducer(producerID, epoch, -1)
	return &Set{Data: marker, Digests: []Digest{EmptyDigest()}}
}

// Marker reports whether a control batch ends a transaction, and whether it aborts it.
func (b Batch) Marker() (ends, aborts bool) {
	var records Reader
	var marker Record
	records.Reset(b)
	if !records.Next(&marker) || len(marker.Key) < 4 {
		return false, false
	}
	kind := binary.BigEndian.Uint16(marker.Key[2:]) // after the key's version
	return kind == abortMarker || kind == commitMarker, kind == abortMarker
}

// JoinTransaction marks the batches as part of a producer's transaction. They get no sequence, since they are never sent again.
func (s Set) JoinTransaction(producerID int64, epoch int16) {
	for _, b := range s.All() {
		b.editHeader(func() {
			b.setAttributes(b.attributes() | transactionalFlag)
			b.putProducer(producerID, epoch, -1)
		})
	}
}

// LeaveTransaction makes a batch an ordinary one, in place, which needs no marker.
func (b Batch) LeaveTransaction() {
	b.setAttributes(b.attributes() &^ transactionalFlag)
	b.SetProducer(-1, -1, -1)
}

// AbortedTxn is an aborted transaction in one log. Kafka's .txnindex stores these fields in this order.
type AbortedTxn struct {
	ProducerID int64
	// First is the offset of its first record, and Last that of its marker.
	First, Last int64
	// Stable is the log's stable offset after the marker.
	Stable int64
}

// Aborted holds aborted transactions, by producer and in order.
type Aborted map[int64][]AbortedTxn

// find returns the index of the producer's first transaction that ends at or after an offset.
func (a Aborted) find(producerID, offset int64) (int, bool) {
	return slices.BinarySearchFunc(a[producerID], offset, func(txn AbortedTxn, offset int64) int { return cmp.Compare(txn.Last, offset) })
}

// Add notes a transaction, unless its marker is known. It replaces one with the same start, whose end was not known yet.
func (a Aborted) Add(txn AbortedTxn) {
	switch i, known := a.find(txn.ProducerID, txn.Last); {
	case known:
	case i < len(a[txn.ProducerID]) && a[txn.ProducerID][i].First == txn.First:
		a[txn.ProducerID][i] = txn
	default:
		a[txn.ProducerID] = slices.Insert(a[txn.ProducerID], i, txn)
	}
}

// Hides reports whether a read-committed consumer is never given the batch.
func (a Aborted) Hides(b Batch) bool {
	if b.Control() || !b.Transactional() {
		return b.Control()
	}
	i, _ := a.find(b.ProducerID(), b.BaseOffset())
	return i < len(a[b.ProducerID()]) && a[b.ProducerID()][i].First <= b.BaseOffset()
}

// Between returns the transactions that reach into the offsets [from, to), by their first offsets.
func (a Aborted) Between(from, to int64) (found []AbortedTxn) {
	for producerID, txns := range a {
		for i, _ := a.find(producerID, from); i < len(txns) && txns[i].First < to; i++ {
			found = append(found, txns[i])
		}
	}
	slices.SortFunc(found, func(a, b AbortedTxn) int { return cmp.Compare(a.First, b.First) })
	return found
}
