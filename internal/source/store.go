package source

import (
	"context"
	"io/fs"

	"topicfs/internal/auth"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/erasure"
	"topicfs/internal/base/producers"
)

// Store is a data folder of topicfs's own. No broker stands behind it, so it keeps all that a broker
// would, and honours all the fields of a Write. Its topics are StoreTopics, and their partitions StorePartitions.
type Store interface {
	Source

	// ClusterID returns an id in Kafka's form, which the first call makes and stores.
	ClusterID() (string, error)
	// LeaderEpoch is that of every partition. It rises at each start that may have lost records.
	LeaderEpoch() int32
	// NewProducerID returns an id that no idempotent producer of this folder has had.
	NewProducerID() (int64, error)

	// Auth has the SASL users and the ACLs.
	Auth() *auth.Store

	// CreateConfigured makes a topic with its partitions and its normalized settings in one step.
	CreateConfigured(name string, access Access, partitions int, config map[string]string) (id [16]byte, err error)
	// Reconfigure lets alter change a topic's own settings, and stores all of that or nothing.
	Reconfigure(ctx context.Context, name string, validateOnly bool, alter func(config map[string]string) error) error

	// StoreCommits stores one group's commits, in any topics, all or none. It makes the group in a topic
	// if need be. NoCommit deletes an offset, and the group leaves a topic with its last.
	StoreCommits(ctx context.Context, commits []Commit) error
	// Transactions is the coordinator for Kafka's clients. A read-only store has none.
	Transactions() TxnCoordinator
	// Transact stores writes and moves a group, unless commit is nil, in one transaction. It durably does all or nothing,
	// whenever the process dies or the power fails. The caller keeps other changes away from the group meanwhile.
	Transact(ctx context.Context, writes []TopicWrites, commit *GroupCommit) error

	// SetMemberLister says who knows the groups' members. Until then, no group has any.
	SetMemberLister(lister MemberLister)
	// IfNoMembers is MemberLister.IfNoMembers. An open transaction that holds offsets of the group counts as a member.
	IfNoMembers(name string, change func() error) error
	// SaveMembers durably replaces the coordinator's record of a group, so that its members need
	// not join again after a restart. An empty record removes it.
	SaveMembers(name string, record []byte) error
	// SavedMembers returns all those records. Beside an error, it returns those that it could read.
	SavedMembers() ([][]byte, error)

	// HandOver says that another process is about to open the folder, so that Close need not wait for the archive.
	HandOver()
}

// OwnedTopic is a topic of a Store or of its archive, which alone have owners and modes of their own.
type OwnedTopic interface {
	Topic
	// Permissions returns what has been set on a path in the topic. A group's are deleted with the group.
	Permissions(path string) Permissions
}

// StoreTopic is a topic of a Store.
type StoreTopic interface {
	OwnedTopic

	// NewRoom is for one partition, or for AllPartitions.
	NewRoom(partition int) Room

	// GroupOffset is GroupOffsets for one partition, and costs nothing for the others.
	GroupOffset(ctx context.Context, name string, partition int) (GroupOffset, error)
	// GroupCommits returns a group's commits with their metadata, by rising partition. It also
	// returns those of the given partitions for which an open transaction holds an offset.
	GroupCommits(ctx context.Context, name string, partitions []int32) (commits []Commit, pending []int32, err error)
	// SetPermissions durably sets the fields that are not nil.
	SetPermissions(ctx context.Context, path string, change Permissions) error

	// Erase takes records off the disk, in one partition or in all, and has the archive follow. It counts them, also beside an error.
	Erase(ctx context.Context, partition int, e erasure.Erasure) (erased int64, err error)

	// AwaitsPromotion reports whether a copy has filled the topic since it was last promoted. Such a
	// topic is not cleaned, since it may hold the only records that its source has lost.
	AwaitsPromotion() (bool, error)
	// Promote durably lets retention and compaction run.
	Promote() error
	// Demote durably undoes Promote. A copy calls it before it stores anything.
	Demote() error
}

// StorePartition is a partition of a Store.
type StorePartition interface {
	Partition

	// Offsets returns the first retained offset, the stable offset and the log's end, whatever Reader shows.
	Offsets() (start, stable, end int64, err error)
	// Extent finds sound batches that hold records or markers of the offsets [from, to), as far as maxBytes or the end of their segment,
	// and, if asked for, the aborted transactions among them. It includes the first whatever its size. One whose leader epoch is above the store's gets a Head.
	Extent(ctx context.Context, from, to, maxBytes int64, withAborted bool) (disk.Extent, []batch.AbortedTxn, error)
	// CheckEnd returns the error that a Write with this ExpectedEnd would get now.
	CheckEnd(expected int64) error
	// RecordForTime is Kafka's lookup: it returns the offset and timestamp of the first record or marker below
	// the offset end that is stamped at or after a time, aborted or not. If there is none, both are -1.
	RecordForTime(ctx context.Context, since, end int64) (offset, timestamp int64, err error)
	// OpenTransactions returns them oldest first.
	OpenTransactions() ([]OpenTransaction, error)
	// Producers describes the idempotent and transactional producers.
	Producers() ([]producers.State, error)
	// SkipHidden moves an offset on over the markers and the aborted records that follow it.
	SkipHidden(ctx context.Context, offset int64) int64
	// LastHeldBack returns a key's last record among those that an open transaction keeps
	// from readers, or nil. undecided says that it is itself in an open transaction.
	LastHeldBack(ctx context.Context, key []byte) (last *batch.Record, undecided bool, err error)
	// EndOfEpoch returns the first offset that was stored after a leader epoch, or else the log's end.
	EndOfEpoch(epoch int32) (int64, error)
	// SyncTo makes the offsets below end durable, as Sync does.
	SyncTo(end int64) error
	// CheckGroups lowers the commits that a power cut has left past the log's end, and reports whether
	// this call did the check. It happens once, and at the latest before the first append.
	CheckGroups() bool
}

// CopyCheckpointName is the file in which a copy notes how far it has filled a topic.
const CopyCheckpointName = "copy"

// Room is disk space that one writer holds for a record. It serves one goroutine.
type Room interface {
	// Hold makes it enough for a record of this size, or fails and changes nothing. A size of 0 gives it all back.
	Hold(size int) error
}

// GroupPrefix and a group's name make the group's path in its topic.
const GroupPrefix = "groups/"

// Permissions is what chown and chmod have set on one path in a topic. A nil field follows the topic.
type Permissions struct {
	UID  *uint32      `json:"uid,omitempty"`
	GID  *uint32      `json:"gid,omitempty"`
	Mode *fs.FileMode `json:"mode,omitempty"`
}

// Over returns the topic's access with the fields that are set in their place.
func (p Permissions) Over(topic Access) Access {
	if p.UID != nil {
		topic.UID = *p.UID
	}
	if p.GID != nil {
		topic.GID = *p.GID
	}
	if p.Mode != nil {
		topic.Mode = *p.Mode
	}
	return topic
}
