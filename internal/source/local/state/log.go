// Package state keeps a data folder's groups and transactions: tables in memory, and one log of the changes to them.
//
// Kafka has a log for each. Here they share one, so that a transaction's outcome and its offsets
// are a single batch, which takes a single sync.
package state

import (
	"context"
	"errors"
	"math"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/partition"
)

// FolderName is named like a partition's folder, as a broker demands, but after no topic that can exist.
const FolderName = "topicfs@state-0"

// Settings are those of the log, which never rolls by age and never syncs unasked.
var Settings = &settings.Topic{
	SegmentBytes: 1 << 30, SegmentIndexBytes: 10 << 20, SegmentMs: math.MaxInt64, IndexIntervalBytes: 4096,
	FlushMessages: math.MaxInt64, FlushMs: math.MaxInt64,
}

// Log is the tables and their log. It is safe for concurrent use.
type Log struct {
	dir  string
	opts partition.Options

	compacting sync.Mutex // taken before mu

	mu  sync.Mutex
	log *partition.Log
	Reader
	change Change
	// decidedTo is the offset after the last change that ended a transaction with offsets.
	decidedTo int64
}

// Open reads the log in dir, which must exist, for its writer. It makes all of it durable,
// since a killed process may have left changes that others are about to rely on.
func Open(dir string, opts partition.Options) (*Log, error) {
	opts.Settings = Settings
	l := &Log{dir: dir, opts: opts}
	err := l.catchUp()
	if err == nil {
		err = l.log.Sync()
	}
	if err != nil && l.log != nil {
		l.log.Discard(err)
	}
	return l, err
}

// Follow returns the log of a folder that another process may be writing. It is read at its first use.
func Follow(dir string, opts partition.Options) *Log {
	opts.Settings, opts.ReadOnly = Settings, true
	return &Log{dir: dir, opts: opts}
}

// catchUp applies the changes that it has not seen. It starts again if the writer has compacted them away.
func (l *Log) catchUp() (err error) {
	const tries = 10
	for range tries {
		if l.log == nil {
			l.Reader = NewReader()
			l.log, err = partition.Open(l.dir, l.opts)
		} else {
			err = l.log.CatchUp()
		}
		if err == nil {
			err = l.ReadOn(context.Background(), l.log)
		}
		if !errors.Is(err, fault.Stale) || l.log == nil {
			break
		}
		l.log.Discard(err)
		l.log = nil
	}
	return err
}

// View runs read on the tables, which it may not keep. A follower first catches up with the writer.
func (l *Log) View(read func(*Tables) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.opts.ReadOnly {
		if err := l.catchUp(); err != nil {
			return err
		}
	}
	if err := l.replay.loss(); err != nil {
		return err
	}
	return read(l.tables)
}

// Update lets build make a change from what the tables hold, and stores all of it or none, as safely as an append.
func (l *Log) Update(build func(*Tables, *Change) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &l.change
	c.reset(l.opts.Now().UnixMilli())
	defer c.release()
	if err := l.replay.loss(); err != nil {
		return err
	}
	if err := build(l.tables, c); err != nil || c.isEmpty() {
		return err
	}
	b, err := l.append(c)
	if err != nil {
		return err
	}
	if c.decides {
		l.decidedTo = l.log.End()
	}
	return l.tables.apply(b)
}

// append returns the first copy of the change's batch.
func (l *Log) append(c *Change) (batch.Batch, error) {
	set, err := c.finish()
	if err == nil {
		_, _, err = l.log.Append(set)
	}
	if err != nil {
		return nil, err
	}
	l.bytes += int64(len(set.Data))
	return set.Data[:len(set.Data)/copies], nil
}

// Freeze runs capture while no change can be stored, so that no transaction ends either. Until release, the log keeps its segments.
func (l *Log) Freeze(capture func(*partition.Log, *Tables)) (release func()) {
	l.compacting.Lock()
	l.mu.Lock()
	defer l.mu.Unlock()
	capture(l.log, l.tables)
	return l.compacting.Unlock
}

// Partition returns a writer's log itself.
func (l *Log) Partition() *partition.Log { return l.log }

// WriteError returns why the log takes no changes, or nil.
func (l *Log) WriteError() error { return l.View(func(*Tables) error { return l.log.WriteError() }) }

// Sync makes all changes so far durable.
func (l *Log) Sync() error { return l.log.Sync() }

// SyncDecided makes the offsets durable that transactions have committed so far.
func (l *Log) SyncDecided() error {
	l.mu.Lock()
	end := l.decidedTo
	l.mu.Unlock()
	if end == 0 {
		return nil
	}
	return l.log.SyncTo(end)
}

// Checkpoint bounds what a start after a crash must check.
func (l *Log) Checkpoint() error {
	if !l.log.Dirty() {
		return nil
	}
	return l.log.Checkpoint()
}

// Close makes all changes durable.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.log == nil {
		return nil
	}
	return l.log.Close()
}
