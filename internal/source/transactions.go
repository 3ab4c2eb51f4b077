package source

import (
	"errors"
	"os"
	"time"
)

// The refusals of a TxnCoordinator that a client acts on, besides producers.ErrFenced and producers.ErrTxnState.
var (
	// ErrUnknownProducer is Kafka's INVALID_PRODUCER_ID_MAPPING.
	ErrUnknownProducer = errors.New("the producer is not that of the transactional id")
	// ErrTxnTimeout is Kafka's INVALID_TRANSACTION_TIMEOUT.
	ErrTxnTimeout = errors.New("the transaction's timeout is out of range")
	// ErrOthersTxn is Kafka's TRANSACTIONAL_ID_AUTHORIZATION_FAILED.
	ErrOthersTxn = errors.New("the transactional id is another user's")
	// ErrLateRequest is for a request that its producer has already sent again on a newer connection.
	ErrLateRequest = errors.New("the producer has moved on to a newer connection")
)

// Producer is one life of a producer id.
type Producer struct {
	ID    int64 `json:"id"`
	Epoch int16 `json:"epoch"`
}

// TxnState is one of Kafka's. Those in which markers are being written never show, since a transaction ends in one step.
type TxnState string

// A transactional id is TxnEmpty until its producer's first transaction.
const (
	TxnEmpty     TxnState = "Empty"
	TxnOngoing   TxnState = "Ongoing"
	TxnCommitted TxnState = "CompleteCommit"
	TxnAborted   TxnState = "CompleteAbort"
)

// TxnCaller is who sends a request about a transactional id.
type TxnCaller struct {
	TransactionalID string
	// Producer has an ID of -1 if the caller has none yet.
	Producer Producer
	UID      uint32
	// Connection rises with each that the server accepts.
	Connection uint64
	// V2 says that the request is of KIP-890's protocol. A write then adds its partition
	// to the transaction by itself, and each transaction gets an epoch of its own.
	V2 bool
}

// MayUseTransaction reports whether a user may use a transactional id, which belongs to the first who used it.
func MayUseTransaction(uid, owner uint32) bool {
	return uid == owner || uid == 0 || int(uid) == os.Geteuid()
}

// Transaction describes a transactional id.
type Transaction struct {
	ID       string
	Producer Producer
	State    TxnState
	Timeout  time.Duration
	// Began and Partitions, which is by topic, are set only while it is ongoing.
	Began      time.Time
	Partitions map[string][]int32
}

// TxnCoordinator is Kafka's transaction coordinator, for the clients of a Store. It is safe for concurrent use.
type TxnCoordinator interface {
	// InitProducer aborts the id's open transaction, and durably fences its earlier producers.
	InitProducer(caller TxnCaller, timeout time.Duration) (Producer, error)
	// AddPartitions, which takes them by topic, and AddOffsets begin a transaction if none is open.
	AddPartitions(caller TxnCaller, partitions map[string][]int32) error
	AddOffsets(caller TxnCaller) error
	// Produce runs store, which appends one batch, while the transaction cannot end. The batch must be synced before it is acknowledged.
	Produce(caller TxnCaller, topic string, partition int, store func() error) error
	// CommitOffsets adds a group's offsets to the transaction. SyncOffsets must come before they
	// are acknowledged, since a transaction goes on after a power cut.
	CommitOffsets(caller TxnCaller, commits []Commit) error
	SyncOffsets() error
	// End durably commits or aborts, and returns the producer for the next transaction.
	End(caller TxnCaller, commit bool) (Producer, error)
	// Abort aborts a producer's open transaction in all its partitions, and fences the producer.
	Abort(producer Producer) error
	// Owner returns the user who first used an id. InitProducer refuses any other, and the caller must do so for the rest.
	Owner(id string) (uid uint32, known bool)
	// Describe reports false for an id that is not known.
	Describe(id string) (Transaction, bool)
	// List describes all ids, in no order.
	List() []Transaction
}

// OpenTransaction is one that holds back a partition's readers.
type OpenTransaction struct {
	Producer Producer
	// First is the offset of its first record there.
	First int64
	// ID is empty, and Began zero, unless a Kafka client runs it.
	ID    string
	Began time.Time
}

// TopicWrites is a topic's share of a transaction.
type TopicWrites struct {
	Topic  Topic
	Writes []Write
}
