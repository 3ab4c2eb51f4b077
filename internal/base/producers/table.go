package producers

import (
	"errors"
	"math"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// The refusals that a client acts on. All are also fault.Invalid.
var (
	// ErrOutOfOrder is Kafka's OUT_OF_ORDER_SEQUENCE_NUMBER.
	ErrOutOfOrder = errors.New("the batch is out of order")
	// ErrFenced is Kafka's INVALID_PRODUCER_EPOCH.
	ErrFenced = errors.New("the producer is fenced")
	// ErrTxnState is Kafka's INVALID_TXN_STATE.
	ErrTxnState = errors.New("the transaction is in no state for that")
)

// keptBatches is how many requests an idempotent client may have in flight.
const keptBatches = 5

// Receipt says where a client's batch lies.
type Receipt struct {
	// Offset is the batch's first, and Timestamp its largest, as it was first stored.
	Offset, Timestamp int64
	// Duplicate says that it was stored before, and not again.
	Duplicate bool
}

// Table is the producers of one partition.
type Table struct {
	registry  *Registry
	producers map[int64]*producer
}

// producer is also the layout of an entry in a snapshot.
type producer struct {
	ID          int64
	LastWriteMs int64 // by the server's clock, since a record's timestamp may be any
	Epoch       int16
	Count       uint16
	Batches     [keptBatches]storedBatch // the first Count of them, oldest first
}

type storedBatch struct {
	Sequence, Records int32
	Offset, Timestamp int64
}

func (p *producer) batches() []storedBatch { return p.Batches[:p.Count] }

func (p *producer) newest() storedBatch { return p.Batches[p.Count-1] }

// nextSequence wraps to 0 after the largest int32.
func (b storedBatch) nextSequence() int32 { return (b.Sequence + b.Records) & math.MaxInt32 }

// Check judges a batch with a producer id. A retry gets the receipt of its first try, and a new batch an empty one.
func (t *Table) Check(b batch.Batch) (Receipt, error) {
	r := t.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	now, p := r.now().UnixMilli(), t.producers[b.ProducerID()]
	var expected int32
	switch {
	case p == nil || now-p.LastWriteMs >= r.expirationMs:
		// Any sequence will do: its earlier batches may have been forgotten, or deleted with their topic.
		return Receipt{}, r.makeRoom(now)
	case b.ProducerEpoch() < p.Epoch:
		return Receipt{}, fault.Invalid.Errorf("%w: producer %d sent epoch %d after epoch %d", ErrFenced, p.ID, b.ProducerEpoch(), p.Epoch)
	case b.ProducerEpoch() == p.Epoch:
		for _, stored := range p.batches() {
			if stored.Sequence == b.BaseSequence() && int64(stored.Records) == b.Span() {
				return Receipt{Offset: stored.Offset, Timestamp: stored.Timestamp, Duplicate: true}, nil
			}
		}
		expected = p.newest().nextSequence()
	}
	if b.BaseSequence() != expected {
		return Receipt{}, fault.Invalid.Errorf("%w: producer %d sent sequence %d in epoch %d, where %d is next",
			ErrOutOfOrder, b.ProducerID(), b.BaseSequence(), b.ProducerEpoch(), expected)
	}
	return Receipt{}, nil
}

// Add notes a batch that is now in the log.
func (t *Table) Add(b batch.Batch) {
	r := t.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	p := t.producers[b.ProducerID()]
	if p == nil {
		p = &producer{ID: b.ProducerID()}
		t.put(p)
	}
	if p.Count > 0 && (p.Epoch != b.ProducerEpoch() || p.newest().nextSequence() != b.BaseSequence()) {
		p.Count = 0 // it has a new epoch, or had expired
	}
	if p.Count == keptBatches {
		p.Count = uint16(copy(p.Batches[:], p.Batches[1:]))
	}
	p.Batches[p.Count] = storedBatch{
		Sequence: b.BaseSequence(), Records: int32(b.Span()), Offset: b.BaseOffset(), Timestamp: b.MaxTimestamp(),
	}
	p.Count++
	p.Epoch, p.LastWriteMs = b.ProducerEpoch(), r.now().UnixMilli()
}

// put forgets the older half of a table that is over the limit, which only the
// replay of a long log can bring about.
func (t *Table) put(p *producer) {
	if len(t.producers) > t.registry.limit {
		offsets := make([]int64, 0, len(t.producers))
		for _, other := range t.producers {
			offsets = append(offsets, other.newest().Offset)
		}
		slices.Sort(offsets)
		t.forget(func(other *producer) bool { return other.newest().Offset < offsets[len(offsets)/2] })
	}
	if t.producers[p.ID] == nil {
		t.registry.count++
	}
	t.producers[p.ID] = p
}

// State is how a producer has last written to a partition.
type State struct {
	ID            int64
	Epoch         int16
	LastSequence  int32
	LastTimestamp int64
}

// States describes all the table's producers, in no order.
func (t *Table) States() (states []State) {
	t.registry.mu.Lock()
	defer t.registry.mu.Unlock()
	for _, p := range t.producers {
		last := p.newest()
		states = append(states, State{p.ID, p.Epoch, (last.nextSequence() - 1) & math.MaxInt32, last.Timestamp})
	}
	return states
}

// Close takes the table's producers out of its registry.
func (t *Table) Close() {
	t.registry.mu.Lock()
	defer t.registry.mu.Unlock()
	t.forget(func(*producer) bool { return true })
	delete(t.registry.tables, t)
}
