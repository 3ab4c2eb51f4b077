package batch

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// Aborted holds the offsets of aborted transactions, by producer and in order.
type Aborted map[int64][]abortedRun

type abortedRun struct{ first, last int64 }

func (a Aborted) find(producer, offset int64) (int, bool) {
	return slices.BinarySearchFunc(a[producer], offset, func(run abortedRun, offset int64) int { return cmp.Compare(run.last, offset) })
}

// Add notes a transaction from its first offset to its abort marker's, unless it is known.
func (a Aborted) Add(producer, first, last int64) {
	if i, known := a.find(producer, last); !known {
		a[producer] = slices.Insert(a[producer], i, abortedRun{first, last})
	}
}

// Hides reports whether a read-committed consumer is never given the batch.
func (a Aborted) Hides(b Batch) bool {
	if b.Control() || !b.Transactional() {
		return b.Control()
	}
	i, _ := a.find(b.ProducerID(), b.BaseOffset())
	return i < len(a[b.ProducerID()]) && a[b.ProducerID()][i].first <= b.BaseOffset()
}

// Marker reports whether a control batch ends a transaction, and whether it aborts it.
func (b Batch) Marker() (ends, aborts bool) {
	const abort, commit = 0, 1
	var records Reader
	var marker Record
	records.Reset(b)
	if !records.Next(&marker) || len(marker.Key) < 4 {
		return false, false
	}
	kind := binary.BigEndian.Uint16(marker.Key[2:]) // after the key's version
	return kind == abort || kind == commit, kind == abort
}
