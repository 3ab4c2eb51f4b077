package listener

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// noEpoch is what a client sends if it knows no leader epoch.
const noEpoch = -1

// partitionOf also checks the leader epoch that the client knows.
func (s *Server) partitionOf(topic *engine.Topic, number, epoch int32) (source.StorePartition, error) {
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
	return partition.(source.StorePartition), nil
}
