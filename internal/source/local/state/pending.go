package state

import (
	"slices"

	"topicfs/internal/source"
)

// pendingOffset is an offset that a transaction is yet to commit.
type pendingOffset struct {
	producerID int64
	offset
}

// IsPending reports whether a transaction holds an offset for a group in a partition.
func (t *Tables) IsPending(group string, p Partition) bool { return t.pending[group][p] != nil }

// PendingProducer returns a producer whose transaction holds offsets of a group, if there is one.
func (t *Tables) PendingProducer(group string) (producerID int64, found bool) {
	for _, pending := range t.pending[group] {
		return pending[0].producerID, true
	}
	return 0, false
}

// HasPending reports whether a producer's transaction has added any offsets.
func (t *Tables) HasPending(producerID int64) bool { return t.pendingGroups[producerID] != nil }

// PendingBytes is the sum of CommitBytes over all pending offsets.
func (t *Tables) PendingBytes() int64 { return t.pendingBytes }

func (t *Tables) addPending(producerID int64, c source.Commit) {
	p := Partition{c.Topic, c.Partition}
	t.dropPending(c.Group, p, func(_ int, each pendingOffset) bool { return each.producerID == producerID })
	put(t.pending, c.Group, p, append(t.pending[c.Group][p], pendingOffset{producerID, offsetOf(c)}))
	put(t.pendingGroups, producerID, c.Group, true)
	t.countPending(CommitBytes(c))
}

// endPending lets a committed offset overrule those that were added before it, as in Kafka.
func (t *Tables) endPending(producerID int64, commit bool) {
	for group := range t.pendingGroups[producerID] {
		for p, pending := range t.pending[group] {
			own := slices.IndexFunc(pending, func(each pendingOffset) bool { return each.producerID == producerID })
			if own >= 0 && commit {
				t.setOffset(pending[own].commit(group, p))
			}
			t.dropPending(group, p, func(i int, _ pendingOffset) bool { return i == own || i < own && commit })
		}
	}
	delete(t.pendingGroups, producerID)
}

func (t *Tables) dropPending(group string, p Partition, chosen func(i int, each pendingOffset) bool) {
	var kept []pendingOffset
	for i, each := range t.pending[group][p] {
		if chosen(i, each) {
			t.countPending(-CommitBytes(each.commit(group, p)))
		} else {
			kept = append(kept, each)
		}
	}
	if kept == nil {
		remove(t.pending, group, p)
	} else {
		t.pending[group][p] = kept
	}
}

func (t *Tables) countPending(bytes int64) {
	t.pendingBytes, t.bytes = t.pendingBytes+bytes, t.bytes+bytes
}
