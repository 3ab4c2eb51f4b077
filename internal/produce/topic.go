// Package produce is the one path by which records reach a source. A Producer or a Stage takes single
// records and lines, AppendBatch a Kafka client's batch, and AppendCopy the batches of another log.
// All of them end in Topic.append or, as a transaction, in transact.
package produce

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/producers"
	"topicfs/internal/source"
)

// Env is what the topics of one source share.
type Env struct {
	Now     func() time.Time
	Log     *slog.Logger
	Metrics *metrics.Metrics // may be nil
}

// Topic is the side of a topic that takes records. Make only one for each. It is safe for concurrent use.
type Topic struct {
	// KeysLock is read-locked by each append to a compacted topic. An update of a key
	// locks it, so that nothing is stored between its read and its write.
	KeysLock sync.RWMutex

	name   string
	owner  source.Source
	traits source.Traits // of owner
	source source.Topic
	env    Env

	roundRobin    atomic.Uint64
	expiredWarned atomic.Int64 // when records past retention were last reported
}

// NewTopic takes a topic of owner.
func NewTopic(owner source.Source, topic source.Topic, env Env) *Topic {
	t := &Topic{name: topic.Info().Name, owner: owner, traits: owner.Traits(), source: topic, env: env}
	t.roundRobin.Store(rand.Uint64() >> 1)
	return t
}

// Info returns what is known of the topic without asking a disk or a broker.
func (t *Topic) Info() source.Info { return t.source.Info() }

// NewRoom returns a way to hold room on the disk for a record of one partition, or of any.
func (t *Topic) NewRoom(partition int) source.Room {
	if local, ok := t.source.(source.StoreTopic); ok {
		return local.NewRoom(partition)
	}
	return noRoom{}
}

// noRoom is for a cluster, whose disks are the brokers'.
type noRoom struct{}

func (noRoom) Hold(int) error { return nil }

// AppendBatch validates a Kafka client's batch, whose bytes it may change, and stores it whole in a data folder.
// It returns the batch as it is stored. One with a producer id is stored once, however often it comes.
func (t *Topic) AppendBatch(ctx context.Context, partition int, data []byte) (batch.Batch, producers.Receipt, error) {
	if err := t.checkWritable(partition); err != nil {
		return nil, producers.Receipt{}, err
	}
	now := t.env.Now().UnixMilli()
	set, expired, err := batch.Validate(data, t.Info().Settings, now)
	if err != nil {
		return nil, producers.Receipt{}, err
	}
	var receipt producers.Receipt
	stored, err := t.append(ctx, []source.Write{{Partition: partition, Batches: &set, Receipt: &receipt}}, source.AppendOptions{}, false)
	if stored > 0 {
		t.warnExpired(partition, expired, now)
	}
	return set.Data, receipt, err
}

// Copy is some batches of another log, for one partition.
type Copy struct {
	Partition int
	// End is where the partition must end. Otherwise nothing is stored, and the error is fault.Exists.
	End int64
	// ProducerID lets a cluster enforce End. A data folder needs none.
	ProducerID int64
	Batches    *batch.Set
}

// AppendCopy is the only append that skips the rules for a record. Another log has accepted these records
// already, perhaps under other settings, so they keep their timestamps, sizes, compression and missing keys.
// A cluster's brokers apply their own rules all the same.
func (t *Topic) AppendCopy(ctx context.Context, c Copy) error {
	if err := t.checkWritable(c.Partition); err != nil {
		return err
	}
	writes := []source.Write{{Partition: c.Partition, Batches: c.Batches, ExpectedEnd: &c.End}}
	_, err := t.append(ctx, writes, source.AppendOptions{ProducerID: c.ProducerID}, false)
	return err
}

// append fills in each write's outcome, and returns the number of records stored and the first error.
func (t *Topic) append(ctx context.Context, writes []source.Write, opts source.AppendOptions, holdsKeysLock bool) (stored int, err error) {
	began, info := time.Now(), t.Info()
	if (info.Settings.Compact || info.UnknownSettings) && !holdsKeysLock {
		t.KeysLock.RLock()
		defer t.KeysLock.RUnlock()
	}
	t.source.Append(ctx, writes, opts)
	return t.count(writes, began)
}

// count adds writes to the metrics, and returns the number of records stored and the first error.
func (t *Topic) count(writes []source.Write, began time.Time) (stored int, err error) {
	storedBytes := 0
	for _, w := range writes {
		stored += w.Stored
		err = cmp.Or(err, w.Err)
		if w.Err == nil && w.Stored > 0 {
			storedBytes += len(w.Batches.Data)
		}
	}
	t.env.Metrics.Appended(t.name, stored, storedBytes, time.Since(began))
	return stored, err
}

func (t *Topic) checkWritable(partition int) error {
	return cmp.Or(source.CheckWritable(t.owner), source.CheckPartition(t.source, partition, fault.NotFound))
}

// warnExpired warns at most once a minute, so that replaying old records does not flood the error log.
func (t *Topic) warnExpired(partition, records int, now int64) {
	last := t.expiredWarned.Load()
	if records == 0 || now-last < time.Minute.Milliseconds() || !t.expiredWarned.CompareAndSwap(last, now) {
		return
	}
	info := t.Info()
	fault.Report(t.env.Log, source.PathOf(info.Name, partition), fault.Invalid.Errorf(
		"stored %d records whose timestamps are already past retention (retention.ms=%d), so they may be deleted soon",
		records, info.Settings.RetentionMs).Remedy("give timestamps in milliseconds, or raise retention.ms"))
}
