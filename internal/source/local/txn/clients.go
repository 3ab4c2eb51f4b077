package txn

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
)

// lastEpoch is the highest that a producer is given, so that a marker can have a higher one.
const lastEpoch = math.MaxInt16 - 1

// InitProducer implements source.TxnCoordinator.
func (c *Coordinator) InitProducer(caller source.TxnCaller, timeout time.Duration) (source.Producer, error) {
	if timeout <= 0 || timeout > c.opts.MaxTimeout {
		return source.Producer{}, fault.Invalid.Errorf("%w: it is %v, and transaction.max.timeout.ms allows %v",
			source.ErrTxnTimeout, timeout, c.opts.MaxTimeout).Remedy("lower the client's transaction.timeout.ms")
	}
	e, err := c.lockOrMake(caller.TransactionalID)
	if err != nil {
		return source.Producer{}, err
	}
	defer c.unlock(e)
	next := state.Transaction{ID: caller.TransactionalID, UID: caller.UID, State: source.TxnEmpty, TimeoutMs: int32(timeout.Milliseconds())}
	if e.State != "" {
		if !source.MayUseTransaction(caller.UID, e.UID) { // two users may have asked for a new id at the same time
			return source.Producer{}, fault.Denied.Errorf("%w: %.200q", source.ErrOthersTxn, e.ID)
		}
		next.UID = e.UID
	}
	// A client that names its producer wants to go on after an error, and must not push aside one that has replaced it.
	switch {
	case e.State == "" || caller.Producer.ID < 0:
	case caller.Producer == e.Producer:
		next.Previous = &caller.Producer
	case e.isPrevious(caller.Producer):
		return e.Producer, c.opts.State.Sync()
	default:
		return source.Producer{}, e.errFenced(caller.Producer)
	}
	e.endedOn, e.committedOn = 0, 0
	if err := c.finish(e, next, true); err != nil {
		return source.Producer{}, err
	}
	return e.Producer, nil
}

// finish ends the entry's open transaction, if it has one, and durably puts it in its next state.
// That commits only if the state says so. With bump, the producer gets a new epoch, which fences the old one.
func (c *Coordinator) finish(e *entry, next state.Transaction, bump bool) error {
	commit := next.State == source.TxnCommitted
	branches, err := c.syncBranches(e.Producer.ID, e.Partitions)
	if err != nil && commit {
		return err
	}
	// Whatever an abort cannot reach is told from the producer's later records by its epoch.
	if err != nil && !bump {
		bump, next.Previous = true, new(e.Producer)
	}
	outcome := state.Outcome{Commit: commit, Epoch: e.Producer.Epoch}
	next.Producer, next.SinceMs, next.Partitions, next.HasOffsets = e.Producer, c.opts.Now().UnixMilli(), nil, false
	if bump {
		outcome.Epoch++
		next.Producer.Epoch++
	}
	if e.State == "" || next.Producer.Epoch > lastEpoch {
		id, err := c.opts.NewProducerID()
		if err != nil {
			return err
		}
		next.Producer = source.Producer{ID: id}
	}
	stored, err := c.decide(branches, outcome, func(tables *state.Tables, change *state.Change) error {
		if tables.HasPending(e.Producer.ID) {
			change.EndPending(e.Producer.ID, commit)
		}
		change.SetTransaction(next)
		return nil
	})
	if stored {
		c.publish(e, next)
	}
	return err
}

func (e *entry) isPrevious(p source.Producer) bool { return e.Previous != nil && *e.Previous == p }

func (e *entry) errFenced(p source.Producer) error {
	return fault.Invalid.Errorf("%w: %.200q is now producer %d with epoch %d, not %d with epoch %d",
		producers.ErrFenced, e.ID, e.Producer.ID, e.Producer.Epoch, p.ID, p.Epoch).
		Remedy("another instance has taken its transactional.id, or its transaction has timed out or been aborted")
}

func (e *entry) errState(asked string) error {
	return fault.Invalid.Errorf("%w: %.200q is %s, and %s", producers.ErrTxnState, e.ID, e.State, asked)
}

// checkProducer refuses all but the id's current producer.
func (e *entry) checkProducer(p source.Producer) error {
	switch {
	case p == e.Producer:
		return nil
	case p.ID != e.Producer.ID && !e.isPrevious(p):
		return fault.Invalid.Errorf("%w: %.200q is not producer %d", source.ErrUnknownProducer, e.ID, p.ID)
	}
	return e.errFenced(p)
}

// checkOrder refuses a request that was held up while its producer went on over a new connection. The older protocol
// keeps one epoch from one transaction to the next, so such a request could otherwise end or extend the wrong one.
func (e *entry) checkOrder(caller source.TxnCaller, newest uint64) error {
	if caller.V2 || caller.Connection >= newest {
		return nil
	}
	return fault.Stale.Errorf("%w: a request for %.200q has come late", source.ErrLateRequest, e.ID)
}

// with runs a request while no other for its transactional id does.
func (c *Coordinator) with(caller source.TxnCaller, request func(*entry) error) error {
	e := c.lock(caller.TransactionalID)
	if e == nil {
		// An id that the state log has lost is no reason for a client to give up.
		return cmp.Or[error](c.opts.State.ReadError(), fault.Invalid.Errorf("%w: %.200q is not known", source.ErrUnknownProducer, caller.TransactionalID))
	}
	defer c.unlock(e)
	return request(e)
}

// AddPartitions implements source.TxnCoordinator.
func (c *Coordinator) AddPartitions(caller source.TxnCaller, byTopic map[string][]int32) error {
	var partitions []state.Partition
	for topic, numbers := range byTopic {
		for _, number := range numbers {
			partitions = append(partitions, state.Partition{Topic: topic, Number: int(number)})
		}
	}
	return c.with(caller, func(e *entry) error {
		if err := cmp.Or(e.checkProducer(caller.Producer), e.checkOrder(caller, e.endedOn)); err != nil {
			return err
		}
		return c.extend(e, partitions, false)
	})
}

// AddOffsets implements source.TxnCoordinator.
func (c *Coordinator) AddOffsets(caller source.TxnCaller) error {
	return c.with(caller, func(e *entry) error {
		if err := cmp.Or(e.checkProducer(caller.Producer), e.checkOrder(caller, e.endedOn)); err != nil {
			return err
		}
		return c.extend(e, nil, true)
	})
}

func comparePartitions(a, b state.Partition) int {
	return cmp.Or(strings.Compare(a.Topic, b.Topic), a.Number-b.Number)
}

func (e *entry) has(p state.Partition) bool {
	_, found := slices.BinarySearchFunc(e.Partitions, p, comparePartitions)
	return found
}

// extend adds to the open transaction, or begins one. It does not sync: if a power cut takes the
// change, the next start learns the same from the records that were acknowledged.
func (c *Coordinator) extend(e *entry, partitions []state.Partition, offsets bool) error {
	partitions = slices.DeleteFunc(partitions, e.has)
	begins := e.State != source.TxnOngoing
	if !begins && len(partitions) == 0 && (e.HasOffsets || !offsets) {
		return nil
	}
	next := e.Transaction
	next.Partitions, next.HasOffsets = slices.Concat(e.Partitions, partitions), e.HasOffsets || offsets
	slices.SortFunc(next.Partitions, comparePartitions)
	next.Partitions = slices.Compact(next.Partitions)
	if begins {
		next.State, next.Previous, next.SinceMs = source.TxnOngoing, nil, c.opts.Now().UnixMilli()
	}
	if err := c.checkRoom(next.Bytes() - e.Bytes()); err != nil {
		return err
	}
	err := c.store(e, next)
	if err == nil {
		c.opts.Wake(timeoutOf(&next))
	}
	return err
}

// store puts an entry in its next state, without a sync.
func (c *Coordinator) store(e *entry, next state.Transaction) error {
	err := c.opts.State.Update(func(_ *state.Tables, change *state.Change) error {
		change.SetTransaction(next)
		return nil
	})
	if err == nil {
		c.publish(e, next)
	}
	return err
}

// Produce implements source.TxnCoordinator.
func (c *Coordinator) Produce(caller source.TxnCaller, topic string, number int, store func() error) error {
	p := state.Partition{Topic: topic, Number: number}
	return c.with(caller, func(e *entry) error {
		err := e.checkProducer(caller.Producer)
		switch {
		case err != nil || e.has(p):
		case caller.V2:
			err = c.extend(e, []state.Partition{p}, false)
		default:
			err = e.errState(source.PathOf(topic, number) + " has not been added to a transaction")
		}
		if err == nil {
			err = c.markEarlier(e.Producer.ID, p)
		}
		if err != nil {
			return err
		}
		return store()
	})
}

// CommitOffsets implements source.TxnCoordinator.
func (c *Coordinator) CommitOffsets(caller source.TxnCaller, commits []source.Commit) error {
	return c.with(caller, func(e *entry) error {
		err := cmp.Or(e.checkProducer(caller.Producer), e.checkOrder(caller, e.committedOn))
		switch {
		case err != nil || e.HasOffsets:
		case caller.V2:
			err = c.extend(e, nil, true)
		default:
			err = e.errState("no group has been added to a transaction")
		}
		if err == nil {
			e.committedOn = max(e.committedOn, caller.Connection)
			err = c.opts.AddPending(e.Producer.ID, commits)
		}
		return err
	})
}

// SyncOffsets implements source.TxnCoordinator.
func (c *Coordinator) SyncOffsets() error { return c.opts.State.Sync() }

// End implements source.TxnCoordinator.
func (c *Coordinator) End(caller source.TxnCaller, commit bool) (next source.Producer, err error) {
	err = c.with(caller, func(e *entry) error {
		err := c.end(e, caller, commit)
		if next = e.Producer; err == nil {
			e.endedOn = max(e.endedOn, caller.Connection)
		}
		return err
	})
	return next, err
}

func (c *Coordinator) end(e *entry, caller source.TxnCaller, commit bool) error {
	next, asked := e.Transaction, "cannot be aborted"
	if next.State = source.TxnAborted; commit {
		next.State, asked = source.TxnCommitted, "cannot be committed"
	}
	repeated := caller.V2 && e.isPrevious(caller.Producer) || !caller.V2 && caller.Producer == e.Producer
	if repeated && e.State == source.TxnCommitted && !commit {
		return cmp.Or(e.checkOrder(caller, e.endedOn), e.errState(asked))
	} else if repeated && e.State == next.State {
		return cmp.Or(e.checkOrder(caller, e.endedOn), c.opts.State.Sync()) // the first try may have failed in its sync
	}
	if err := cmp.Or(e.checkProducer(caller.Producer), e.checkOrder(caller, e.endedOn)); err != nil {
		return err
	}
	// Under KIP-890 a client may not know whether its first write has begun a transaction, and so may always abort.
	if e.State != source.TxnOngoing && (commit || !caller.V2) {
		return e.errState(asked)
	}
	if caller.V2 {
		next.Previous = &caller.Producer
	}
	return c.finish(e, next, caller.V2)
}

// Abort implements source.TxnCoordinator.
func (c *Coordinator) Abort(producer source.Producer) error {
	c.mu.Lock()
	e := c.ongoing[producer.ID]
	c.mu.Unlock()
	if e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
	}
	if e == nil || e.State != source.TxnOngoing || e.Producer != producer {
		return fault.NotFound.Errorf("no client has a transaction open as producer %d", producer.ID)
	}
	return c.fence(e)
}

// fence aborts against the producer's will. It learns of that at its next request, and may then begin anew.
func (c *Coordinator) fence(e *entry) error {
	next := e.Transaction
	next.State, next.Previous = source.TxnAborted, new(e.Producer)
	return c.finish(e, next, true)
}
