package txn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
)

// settleDelay is how long markers stay unsynced at most, so that the partitions' next syncs can cover them for free.
const settleDelay = time.Second

// syncBranches finds where a producer has records among some partitions, and makes them durable.
// Beside an error, it returns the branches that it has found.
func (c *Coordinator) syncBranches(producerID int64, partitions []state.Partition) (branches []state.Branch, err error) {
	var syncs []func() error
	for _, p := range partitions {
		log, openErr := c.opts.Log(p)
		if err = cmp.Or(err, source.UnlessGone(openErr)); openErr != nil {
			continue
		}
		// One that is decided already belongs to an earlier transaction, whose marker could not be written.
		if open, found := log.OpenTransaction(producerID); found && !c.isDecided(branchOf(p, open)) {
			branches = append(branches, branchOf(p, open))
			syncs = append(syncs, func() error { return source.UnlessGone(log.SyncTo(open.Next)) })
		}
	}
	return branches, cmp.Or(partition.InParallel(len(syncs), func(i int) error { return syncs[i]() }), err)
}

func branchOf(p state.Partition, open partition.OpenTxn) state.Branch {
	return state.Branch{Partition: p, ProducerID: open.ProducerID, First: open.First}
}

func (c *Coordinator) isDecided(branch state.Branch) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, decided := c.unsettled[branch]
	return decided
}

// decide stores an outcome in one batch with whatever also adds, syncs that, and writes the markers.
// If it reports stored beside an error, the sync has failed.
func (c *Coordinator) decide(branches []state.Branch, outcome state.Outcome, also func(*state.Tables, *state.Change) error) (stored bool, err error) {
	err = c.opts.State.Update(func(tables *state.Tables, change *state.Change) error {
		for _, branch := range branches {
			change.SetOutcome(branch, outcome)
		}
		return also(tables, change)
	})
	if err != nil {
		return false, err
	}
	if err := c.opts.State.Sync(); err != nil {
		return true, err
	}
	c.markAll(branches, outcome)
	return true, nil
}

// markAll writes the markers of an outcome that can no longer change. Maintain tries those again that fail.
func (c *Coordinator) markAll(branches []state.Branch, outcome state.Outcome) {
	for _, branch := range branches {
		c.noteDecided(branch, outcome)
	}
	for _, branch := range branches {
		if _, err := c.mark(branch, outcome); err != nil {
			c.opts.Report(err)
		}
	}
}

func (c *Coordinator) noteDecided(branch state.Branch, outcome state.Outcome) {
	c.mu.Lock()
	c.unsettled[branch] = outcome
	c.mu.Unlock()
	c.opts.Wake(settleDelay)
}

// mark writes a branch's marker, unless it is there. It returns no log if the topic has been deleted.
func (c *Coordinator) mark(branch state.Branch, outcome state.Outcome) (*partition.Log, error) {
	log, err := c.opts.Log(branch.Partition)
	if err == nil {
		err = c.opts.WithRoom(func() error {
			return log.EndTransaction(branch.ProducerID, branch.First, outcome.Epoch, outcome.Commit)
		})
	}
	switch {
	case err == nil:
		return log, nil
	case source.UnlessGone(err) == nil:
		return nil, nil
	}
	return nil, fmt.Errorf("a transaction that has ended holds back the readers of %s, until its marker can be written: %w",
		source.PathOf(branch.Topic, branch.Number), err)
}

// markEarlier keeps a producer's new records from joining its last transaction, whose marker may be missing.
func (c *Coordinator) markEarlier(producerID int64, p state.Partition) error {
	log, err := c.opts.Log(p)
	if err != nil {
		return err
	}
	open, found := log.OpenTransaction(producerID)
	if !found {
		return nil
	}
	c.mu.Lock()
	outcome, decided := c.unsettled[branchOf(p, open)]
	c.mu.Unlock()
	if decided {
		_, err = c.mark(branchOf(p, open), outcome)
	}
	return err
}

// Settle makes the markers durable, and then forgets their outcomes. It reports whether any are left.
func (c *Coordinator) Settle() (left bool) {
	c.mu.Lock()
	unsettled := maps.Clone(c.unsettled)
	c.mu.Unlock()
	byLog := map[*partition.Log][]state.Branch{}
	for branch, outcome := range unsettled {
		if log, err := c.mark(branch, outcome); err == nil {
			byLog[log] = append(byLog[log], branch)
		} else {
			c.opts.Report(err)
		}
	}
	logs := slices.Collect(maps.Keys(byLog))
	synced := make([]bool, len(logs))
	_ = partition.InParallel(len(logs), func(i int) error { // a log reports its own failure to those who write to it
		synced[i] = logs[i] == nil || logs[i].Sync() == nil
		return nil
	})
	var settled []state.Branch
	for i, log := range logs {
		if synced[i] {
			settled = append(settled, byLog[log]...)
		}
	}
	for some := range slices.Chunk(settled, maxPerChange) {
		if err := c.forgetOutcomes(some); err != nil {
			c.opts.Report(err)
			return true
		}
	}
	return len(settled) < len(unsettled)
}

// maxPerChange keeps background work within the size of one change.
const maxPerChange = 500

func (c *Coordinator) forgetOutcomes(branches []state.Branch) error {
	err := c.opts.State.Update(func(tables *state.Tables, change *state.Change) error {
		for _, branch := range branches {
			if _, stored := tables.Outcome(branch); stored {
				change.DeleteOutcome(branch)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, branch := range branches {
		delete(c.unsettled, branch)
	}
	return nil
}

// ForgetTopic keeps a deleted topic's outcomes from applying to a new one of its name.
func (c *Coordinator) ForgetTopic(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.unsettled, func(branch state.Branch, _ state.Outcome) bool { return branch.Topic == name })
}
