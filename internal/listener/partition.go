package listener

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// storedPartition is what a data folder's partitions can do beyond engine.Partition.
type storedPartition interface {
	engine.Partition
	// Extent finds sound batches that hold records from an offset on, as far as maxBytes or the end of their
	// segment. It includes the first whatever its size. One whose leader epoch is above the server's gets a Head.
	Extent(from, maxBytes int64) (disk.Extent, error)
	// EndOfEpoch returns the first offset that was stored after a leader epoch, or else the log's end.
	EndOfEpoch(epoch int32) (int64, error)
	// SyncTo makes the offsets below end durable.
	SyncTo(end int64) error
}

// noEpoch is what a client sends if it knows no leader epoch.
const noEpoch = -1

// partitionOf also checks the leader epoch that the client knows.
func (s *Server) partitionOf(topic *engine.Topic, number, epoch int32) (storedPartition, error) {
	partition, err := topic.Partition(int(number))
	switch {
	case err != nil:
		return nil, err
	case epoch > s.leaderEpoch:
		return nil, withCode(kerr.UnknownLeaderEpoch, fault.Invalid.Errorf("the client knows leader epoch %d, from another cluster or a newer copy of this folder", epoch).
			Remedy("restart it"))
	case epoch < s.leaderEpoch && epoch != noEpoch:
		// This is what makes a consumer ask whether the log still has what it read.
		return nil, withCode(kerr.FencedLeaderEpoch, fault.Stale.Errorf("the leader epoch has risen from %d to %d", epoch, s.leaderEpoch))
	}
	return partition.(storedPartition), nil
}
