package broker

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"topicfs/partition"
	"topicfs/segment"
)

// Check verifies every partition in a broker's folder, internal ones too.
func Check(ctx context.Context, dir string, pool *segment.Pool, checker segment.Checker) error {
	root, err := readRoot(dir)
	if err != nil {
		return err
	}
	if root.checkpointErr != nil {
		checker.Problem(root.checkpointErr)
	}
	for _, topic := range slices.Sorted(maps.Keys(root.partitions)) {
		for _, number := range root.partitions[topic] {
			folder := partition.FolderName(topic, number)
			// ReadUncommitted skips the scan for transactions, which would report the same damage twice.
			opts := partition.BrokerOptions{Pool: pool, Warn: checker.Problem, ReadUncommitted: true}
			log, err := partition.OpenBroker(filepath.Join(dir, folder), opts, root.checkpoints(folder))
			if err == nil {
				err = errors.Join(log.Check(ctx, checker, root.unclean), log.Close())
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if err != nil {
				checker.Problem(err)
			}
		}
	}
	return nil
}
