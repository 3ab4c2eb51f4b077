package txn

import (
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
)

// Files is a transaction of the files', which has no transactional id and lasts for one call. Nothing is
// stored about it before its commit, since a start aborts each transaction whose producer it does not know.
type Files struct {
	coordinator *Coordinator
	// Producer is what its batches must be marked with.
	Producer source.Producer
}

// Begin takes a producer that no open transaction has. Commit or Abort must follow.
func (c *Coordinator) Begin() (Files, error) {
	if err := c.opts.State.WriteError(); err != nil {
		return Files{}, err
	}
	c.mu.Lock()
	if last := len(c.idle) - 1; last >= 0 {
		defer c.mu.Unlock()
		producer := c.idle[last]
		c.idle = c.idle[:last]
		return Files{c, producer}, nil
	}
	c.mu.Unlock()
	id, err := c.opts.NewProducerID()
	return Files{c, source.Producer{ID: id}}, err
}

// Commit durably commits what was appended to some partitions, together with what also adds to the state log.
// After an error it is aborted, unless the state log has failed. Only the next start can then tell whether that holds the commit.
func (f Files) Commit(partitions []state.Partition, also func(*state.Tables, *state.Change) error) error {
	c := f.coordinator
	branches, err := c.syncBranches(f.Producer.ID, partitions)
	if err != nil {
		c.markAll(branches, state.Outcome{})
		return err
	}
	_, err = c.decide(branches, state.Outcome{Commit: true}, also)
	if err == nil {
		f.release(partitions)
	} else if c.opts.State.WriteError() == nil {
		c.markAll(branches, state.Outcome{})
	}
	return err
}

// Abort aborts what was appended to some partitions.
func (f Files) Abort(partitions []state.Partition) {
	branches, _ := f.coordinator.syncBranches(f.Producer.ID, partitions) // a start aborts whatever cannot be reached now
	f.coordinator.markAll(branches, state.Outcome{})
}

// release lets the next transaction use the producer, unless a marker is missing.
func (f Files) release(partitions []state.Partition) {
	c := f.coordinator
	for _, p := range partitions {
		if c.markEarlier(f.Producer.ID, p) != nil {
			return
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = append(c.idle, f.Producer)
}
