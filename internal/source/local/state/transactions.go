package state

import (
	"encoding/binary"
	"encoding/json"
	"iter"
	"maps"

	"topicfs/internal/source"
)

// Transaction is what is known of a transactional id, and of its current or last transaction.
type Transaction struct {
	ID  string `json:"-"`
	UID uint32 `json:"uid"`
	// Producer may write for the id. Previous, unless nil, is the one that has yet to learn that it has become Producer.
	Producer  source.Producer  `json:"producer"`
	Previous  *source.Producer `json:"previous,omitempty"`
	State     source.TxnState  `json:"state"`
	TimeoutMs int32            `json:"timeout_ms"`
	// SinceMs is when it entered that state.
	SinceMs int64 `json:"since_ms"`
	// An ongoing transaction may write to these partitions, which are sorted, and may commit offsets if HasOffsets.
	Partitions []Partition `json:"partitions,omitempty"`
	HasOffsets bool        `json:"has_offsets,omitempty"`
}

// Bytes is about what it takes, as a record or in memory.
func (t *Transaction) Bytes() int64 {
	bytes := 4*recordBytes + len(t.ID)
	for _, p := range t.Partitions {
		bytes += recordBytes + len(p.Topic)
	}
	return int64(bytes)
}

// Branch is the part of a transaction that lies in one partition, from the offset First on.
type Branch struct {
	Partition
	ProducerID, First int64
}

// Outcome is the marker that ends a branch.
type Outcome struct {
	Commit bool
	Epoch  int16
}

// Transactions yields all transactional ids.
func (t *Tables) Transactions() iter.Seq[Transaction] { return maps.Values(t.transactions) }

// Ongoing returns the transaction that a client's producer has open.
func (t *Tables) Ongoing(producerID int64) (Transaction, bool) {
	id, found := t.ongoing[producerID]
	return t.transactions[id], found
}

// Outcomes yields the decisions whose markers may not be durable yet.
func (t *Tables) Outcomes() iter.Seq2[Branch, Outcome] { return maps.All(t.outcomes) }

// Outcome returns one of those.
func (t *Tables) Outcome(b Branch) (Outcome, bool) {
	outcome, found := t.outcomes[b]
	return outcome, found
}

func (t *Tables) applyTransaction(id string, value []byte) error {
	if old, found := t.transactions[id]; found {
		t.bytes -= old.Bytes()
		delete(t.transactions, id)
		delete(t.ongoing, old.Producer.ID)
	}
	if value == nil {
		return nil
	}
	transaction := Transaction{ID: id}
	err := json.Unmarshal(value, &transaction)
	t.transactions[id] = transaction
	if transaction.State == source.TxnOngoing {
		t.ongoing[transaction.Producer.ID] = id
	}
	t.bytes += transaction.Bytes()
	return err
}

func (t *Tables) applyOutcome(b Branch, value []byte) error {
	bytes := int64(recordBytes + len(b.Topic))
	if _, found := t.outcomes[b]; found {
		t.bytes -= bytes
		delete(t.outcomes, b)
	}
	if value == nil {
		return nil
	}
	var outcome Outcome
	_, err := binary.Decode(value, binary.BigEndian, &outcome)
	t.outcomes[b] = outcome
	t.bytes += bytes
	return err
}
