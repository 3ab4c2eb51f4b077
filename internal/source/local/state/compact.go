package state

import "cmp"

// The tables are all in memory, so the log is compacted by appending them whole and deleting all before.
// That needs no cleaner, and it also leaves any damage behind.

// Damage returns the last damage that was met in reading the log, until a compaction has removed it.
func (l *Log) Damage() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replay.damage
}

// Sizes returns the bytes in the log, and about how many a snapshot would take.
func (l *Log) Sizes() (logBytes, snapshotBytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bytes, copies * l.tables.bytes
}

// Compact durably replaces the log with a snapshot of the tables.
func (l *Log) Compact() error {
	l.compacting.Lock()
	defer l.compacting.Unlock()
	start, err := l.appendSnapshot()
	if err == nil {
		err = l.log.DeleteBefore(start) // which syncs the snapshot first
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.bytes, l.replay.damage = l.log.Totals().Bytes, nil
	l.mu.Unlock()
	return l.log.Purge(l.opts.Now())
}

// appendSnapshot returns where the snapshot starts. Any part of it only repeats what the log says already.
func (l *Log) appendSnapshot() (start int64, err error) {
	const batchBytes = 64 << 10
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := cmp.Or(l.replay.loss(), l.log.Roll()); err != nil {
		return 0, err
	}
	start, c, now := l.log.End(), &l.change, l.opts.Now().UnixMilli()
	defer c.release()
	c.reset(now)
	store := func(atLeast int) {
		if c.builder.Len() < atLeast {
			return
		}
		if err == nil {
			_, err = l.append(c)
		}
		c.reset(now)
	}
	l.tables.snapshot(c, func() { store(batchBytes) })
	store(1)
	return start, err
}

// snapshot adds all of the tables to a change. It calls mayCut wherever the change may be stored and begun anew.
func (t *Tables) snapshot(c *Change, mayCut func()) {
	// An offset's record overrules the pending ones, so these must follow it in the same batch.
	addPending := func(group string, p Partition) {
		for _, each := range t.pending[group][p] {
			c.AddPending(each.producerID, each.commit(group, p))
		}
		mayCut()
	}
	for group, byTopic := range t.byGroup {
		for topic, stored := range byTopic {
			for number, o := range stored {
				c.SetOffset(o.commit(group, Partition{topic, number}))
				addPending(group, Partition{topic, number})
			}
		}
	}
	for group, pending := range t.pending {
		for p := range pending {
			if _, added := t.byGroup[group][p.Topic][p.Number]; !added {
				addPending(group, p)
			}
		}
	}
	for _, transaction := range t.transactions {
		c.SetTransaction(transaction)
		mayCut()
	}
	for branch, outcome := range t.outcomes {
		c.SetOutcome(branch, outcome)
		mayCut()
	}
}
