// Package txn is the transaction coordinator of a data folder, for Kafka's clients and for files alike.
//
// Every transaction ends in the same three steps. Its records are synced. Its outcome goes to the
// state log in one batch with its offsets, and the sync of that is the commit. Then each partition gets a marker.
// An outcome is kept until its marker is durable, so a start can write any marker that a crash has cost.
package txn

import (
	"sync"
	"time"

	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
)

// State is the state log, as a store offers it.
type State interface {
	View(func(*state.Tables) error) error
	Update(func(*state.Tables, *state.Change) error) error
	Sync() error
	ReadError() error
	WriteError() error
}

// Options is what a Coordinator needs of its store. No field may be left out.
type Options struct {
	State State
	// Log opens a partition. It fails with fault.NotFound or fault.Stale if the topic has been deleted.
	Log func(state.Partition) (*partition.Log, error)
	// WithRoom repeats work that has found the disk full, in the room that is reserved for freeing it.
	WithRoom      func(work func() error) error
	NewProducerID func() (int64, error)
	// AddPending checks a client's offsets, and adds them to the state log for its transaction.
	AddPending func(producerID int64, commits []source.Commit) error
	// Wake asks for a call of Maintain within a delay.
	Wake func(delay time.Duration)
	Now  func() time.Time
	// Report hears of what no caller is told.
	Report func(error)
	// These are Kafka's transaction.max.timeout.ms and transactional.id.expiration.ms.
	MaxTimeout, IDExpiration time.Duration
}

// Coordinator implements source.TxnCoordinator.
type Coordinator struct {
	opts Options

	mu      sync.Mutex // taken after an entry's, and never held through I/O
	byID    map[string]*entry
	ongoing map[int64]*entry // by producer id
	bytes   int64            // of all entries
	sweptAt time.Time        // when ids were last looked at for their expiry
	// unsettled has the branches that are decided, and whose markers may not be durable.
	unsettled map[state.Branch]state.Outcome
	// idle has the producers that files' transactions have finished with.
	idle []source.Producer
}

// entry is a transactional id.
type entry struct {
	mu sync.Mutex // held through each request for it
	// Transaction is as the state log has it. It changes under the coordinator's mu too, so either lock will do to read it.
	state.Transaction
	gone bool
	// These are the newest connections on which its producer has ended a transaction, and has sent offsets.
	endedOn, committedOn uint64
}

// New returns a coordinator that knows what the state log holds. If that cannot be read, each request fails for the same reason.
func New(opts Options) *Coordinator {
	c := &Coordinator{opts: opts, byID: map[string]*entry{}, ongoing: map[int64]*entry{}, unsettled: map[state.Branch]state.Outcome{}}
	_ = opts.State.View(func(tables *state.Tables) error {
		for stored := range tables.Transactions() {
			e := &entry{}
			c.byID[stored.ID] = e
			c.publish(e, stored)
		}
		for branch, outcome := range tables.Outcomes() {
			c.unsettled[branch] = outcome
		}
		return nil
	})
	return c
}

// publish follows a change that the state log has taken.
func (c *Coordinator) publish(e *entry, next state.Transaction) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.State != "" {
		c.bytes -= e.Bytes()
		delete(c.ongoing, e.Producer.ID)
	}
	e.Transaction = next
	c.bytes += e.Bytes()
	if e.State == source.TxnOngoing {
		c.ongoing[e.Producer.ID] = e
	}
}

// Owner implements source.TxnCoordinator.
func (c *Coordinator) Owner(id string) (uid uint32, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.byID[id]; e != nil && e.State != "" {
		return e.UID, true
	}
	return 0, false
}

// Describe implements source.TxnCoordinator.
func (c *Coordinator) Describe(id string) (source.Transaction, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.byID[id]; e != nil && e.State != "" {
		return describe(e.Transaction), true
	}
	return source.Transaction{}, false
}

// List implements source.TxnCoordinator.
func (c *Coordinator) List() (all []source.Transaction) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.byID {
		if e.State != "" {
			all = append(all, describe(e.Transaction))
		}
	}
	return all
}

func describe(t state.Transaction) source.Transaction {
	described := source.Transaction{ID: t.ID, Producer: t.Producer, State: t.State, Timeout: timeoutOf(&t)}
	if t.State == source.TxnOngoing {
		described.Began, described.Partitions = time.UnixMilli(t.SinceMs), map[string][]int32{}
		for _, p := range t.Partitions {
			described.Partitions[p.Topic] = append(described.Partitions[p.Topic], int32(p.Number))
		}
	}
	return described
}

func timeoutOf(t *state.Transaction) time.Duration {
	return time.Duration(t.TimeoutMs) * time.Millisecond
}
