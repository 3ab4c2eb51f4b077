package txn

import (
	"maps"
	"slices"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
)

// retryDelay spaces the tries of what a failing disk has refused.
const retryDelay = 10 * time.Second

// Start comes before any request, with the logs that are open. A client's transaction goes on where it was.
//
// A power cut may have taken the note that a partition is part of one, and only the partition itself can make up for that.
// So unsure says that some partition could not be looked at after an unclean stop. Every producer is then fenced.
func (c *Coordinator) Start(logs map[state.Partition]*partition.Log, unsure bool) {
	byProducer := map[source.Producer]*entry{}
	for _, e := range c.byID {
		byProducer[e.Producer] = e
	}
	found := map[*entry][]state.Partition{}
	for p, log := range logs {
		for _, open := range log.OpenTransactions() {
			if e := byProducer[source.Producer{ID: open.ProducerID, Epoch: open.Epoch}]; e != nil && !c.isDecided(branchOf(p, open)) {
				found[e] = append(found[e], p)
			}
		}
	}
	for _, e := range byProducer {
		e.mu.Lock()
		c.resume(e, found[e], unsure)
		e.mu.Unlock()
	}
	for p, log := range logs {
		c.Recover(p, log)
	}
	if len(c.byID)+len(c.unsettled) > 0 {
		c.opts.Wake(0)
	}
}

func (c *Coordinator) resume(e *entry, found []state.Partition, unsure bool) {
	var err error
	if len(found) > 0 {
		err = c.extend(e, slices.Clone(found), false)
	}
	if err != nil { // the records must not be left out of the transaction, stored or not
		next := e.Transaction
		next.State, next.Partitions = source.TxnOngoing, slices.Concat(e.Partitions, slices.DeleteFunc(found, e.has))
		slices.SortFunc(next.Partitions, comparePartitions)
		c.publish(e, next)
	}
	if unsure {
		err = c.fence(e)
	}
	if err != nil {
		c.opts.Report(err)
	}
}

// Recover comes before anybody uses a log that has just been opened. It writes the markers that a
// crash has cost, and aborts the transactions that nobody is left to end.
func (c *Coordinator) Recover(p state.Partition, log *partition.Log) {
	if c.opts.State.ReadError() != nil {
		return // any of them may have been committed
	}
	for _, open := range log.OpenTransactions() {
		branch := branchOf(p, open)
		c.mu.Lock()
		outcome, decided := c.unsettled[branch]
		e := c.ongoing[open.ProducerID]
		goesOn := e != nil && e.Producer.Epoch == open.Epoch && e.has(p)
		c.mu.Unlock()
		if !decided && goesOn {
			continue
		} else if !decided {
			outcome = state.Outcome{Epoch: open.Epoch}
		}
		c.noteDecided(branch, outcome)
		_ = log.EndTransaction(open.ProducerID, open.First, outcome.Epoch, outcome.Commit) // Maintain tries again, and says why
	}
}

// Maintain aborts the transactions that have timed out, and settles those that have ended.
func (c *Coordinator) Maintain() {
	c.mu.Lock()
	ongoing := slices.Collect(maps.Values(c.ongoing))
	c.mu.Unlock()
	for _, e := range ongoing {
		c.expire(e)
	}
	if left := c.Settle(); left {
		c.opts.Wake(retryDelay)
	}
}

func (c *Coordinator) expire(e *entry) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.State != source.TxnOngoing {
		return
	}
	timeout := timeoutOf(&e.Transaction)
	// A clock that was set back must not keep a transaction open for that much longer.
	if age := c.opts.Now().Sub(time.UnixMilli(e.SinceMs)); age.Abs() < timeout {
		c.opts.Wake(timeout - max(age, 0))
		return
	}
	if err := c.fence(e); err != nil {
		c.opts.Report(err)
		c.opts.Wake(retryDelay)
		return
	}
	c.opts.Report(fault.Timeout.Errorf("the transaction of %.200q was aborted, since it was open for over %v", e.ID, timeout).
		Remedy("if its producer is still running, raise its transaction.timeout.ms"))
}

// ReplaceProducers comes after a restore, before any request. It aborts the open transactions, and gives every id a new producer.
// A client may have had records acknowledged that the archive lacks, and must not commit the rest. A higher epoch would not
// stop it, since its own may have risen as far.
func (c *Coordinator) ReplaceProducers() error {
	c.mu.Lock()
	entries := slices.Collect(maps.Values(c.byID))
	c.mu.Unlock()
	for _, e := range entries {
		if err := c.replaceProducer(e); err != nil {
			return err
		}
	}
	return c.opts.State.Sync()
}

func (c *Coordinator) replaceProducer(e *entry) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.State == source.TxnOngoing {
		if err := c.fence(e); err != nil {
			return err
		}
	}
	id, err := c.opts.NewProducerID()
	if err != nil {
		return err
	}
	next := state.Transaction{
		ID: e.ID, UID: e.UID, Producer: source.Producer{ID: id}, State: source.TxnEmpty, TimeoutMs: e.TimeoutMs, SinceMs: e.SinceMs,
	}
	return c.store(e, next)
}
