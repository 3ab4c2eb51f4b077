package folders

import (
	"context"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source/broker"
	"topicfs/internal/source/local"
	"topicfs/partition"
	"topicfs/segment"
)

// CheckOptions holds the callbacks through which Check reports. None may be nil.
type CheckOptions struct {
	// Repair rebuilds indexes and sets damaged bytes aside, in topicfs's own folders only.
	Repair bool
	// Progress is called with the bytes of log that were read.
	Progress func(bytes int64)
	// Problem is called for each fault that is found, and Repaired for each that was repaired.
	Problem, Repaired func(error)
}

// Check verifies every checksum and index in a data folder or a broker's folders.
// An error means that it could not finish.
func Check(ctx context.Context, dir string, check CheckOptions) error {
	const openFiles = 16
	dirs := Split(dir)
	kind, err := Recognize(disk.OS{}, dirs)
	if err != nil {
		return err
	}
	pool := segment.NewPool(disk.OS{}, openFiles)
	checker := segment.Checker{Progress: check.Progress, Problem: check.Problem}
	switch {
	case kind == Broker && check.Repair:
		return fault.ReadOnly.Errorf("%s is a broker's folder, which topicfs never changes", dir).
			Remedy("leave --repair out, and copy what can be read with topicfs cat")
	case kind == Broker:
		return broker.Check(ctx, dirs, pool, checker)
	case kind == New:
		return fault.NotFound.Errorf("%s is missing or empty", dir)
	}
	mount, _, err := settings.ParseForFolder(nil, nil)
	if err != nil {
		return err
	}
	defaults, err := mount.Topic(nil)
	if err != nil {
		return err
	}
	logs := partition.Options{Pool: pool, Settings: defaults, Now: time.Now, Warn: check.Repaired}
	if check.Repair {
		return local.Repair(ctx, dir, logs, checker)
	}
	return local.Check(ctx, dir, logs, checker)
}
