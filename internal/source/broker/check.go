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

// Check verifies every partition in a broker's folders, internal ones too.
func Check(ctx context.Context, dirs []string, pool *segment.Pool, checker segment.Checker) error {
	for _, path := range dirs {
		dir, err := readLogDir(path, nil)
		if err == nil {
			err = dir.check(ctx, pool, checker)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *logDir) check(ctx context.Context, pool *segment.Pool, checker segment.Checker) error {
	for _, problem := range r.problems {
		checker.Problem(problem)
	}
	for _, topic := range slices.Sorted(maps.Keys(r.partitions)) {
		for _, number := range slices.Sorted(slices.Values(r.partitions[topic])) {
			folder := partition.FolderName(topic, number)
			// ReadUncommitted skips the scan for transactions, which would report the same damage twice.
			opts := partition.BrokerOptions{Pool: pool, Warn: checker.Problem, ReadUncommitted: true}
			log, err := partition.OpenBroker(filepath.Join(r.path, folder), opts, r.checkpoints(folder))
			if err == nil {
				err = errors.Join(log.Check(ctx, checker, r.unclean), log.Close())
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
