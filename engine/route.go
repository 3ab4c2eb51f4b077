package engine

import "topicfs/engine/internal/backend"

func partitionOfKey(key []byte, partitioner string, partitions int) (int, bool) {
	return backend.PartitionOfKey(key, partitioner, partitions)
}
