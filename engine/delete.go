package engine

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// DeleteTopic deletes a topic with its records and groups.
func (e *Engine) DeleteTopic(ctx context.Context, name string) error {
	if err := e.checkWritable(); err != nil {
		return err
	}
	topic, err := e.Topic(ctx, name)
	if err != nil {
		return err
	}
	return topic.DeleterFor(uint32(os.Geteuid())).Delete(ctx)
}

// DeleteBefore deletes a partition's records below an offset. Clean then erases their bytes.
func (t *Topic) DeleteBefore(ctx context.Context, partition int, offset int64) error {
	return t.DeleterFor(uint32(os.Geteuid())).DeleteBefore(ctx, partition, offset)
}

// Deleter deletes a topic or its records, and logs which offsets went and who asked.
type Deleter struct {
	topic *Topic
	who   string
}

// DeleterFor returns a Deleter that acts for a Unix user. It checks no permission: see CheckDeleter.
func (t *Topic) DeleterFor(uid uint32) Deleter { return t.DeleterNamed(fmt.Sprint("user ", uid)) }

// DeleterNamed is DeleterFor for someone who need not be a Unix user.
func (t *Topic) DeleterNamed(who string) Deleter { return Deleter{t, who} }

// CheckDeleter fails with ErrDenied unless rmdir would let a user, who is in these Unix groups,
// remove the topic's folder from one with root's owner and mode.
func (t *Topic) CheckDeleter(root Access, uid uint32, gids []uint32) error {
	const writeAndSearch, sticky fs.FileMode = 3, 0o1000
	switch info := t.Info(); {
	case uid == 0:
	case bitsFor(root, uid, gids)&writeAndSearch != writeAndSearch:
		return fault.Denied.Errorf("user %d may not make or delete topics", uid).Remedy("the mount point's owner and mode decide that")
	case root.Mode&sticky != 0 && uid != root.UID && uid != info.Access.UID:
		return fault.Denied.Errorf("user %d may not delete %s, which is another's", uid, info.Name)
	}
	return nil
}

// Delete deletes the topic with its records and groups.
func (d Deleter) Delete(ctx context.Context) error {
	held := d.topic.heldOffsets(ctx)
	return d.deleteTopic(ctx, held, d.topic.engine.source.DeleteTopic)
}

// DeleteIfEmpty is Delete for a topic without records. It fails with ErrNotEmpty for any other.
func (d Deleter) DeleteIfEmpty(ctx context.Context) error {
	return d.deleteTopic(ctx, nil, d.topic.engine.source.DeleteEmptyTopic)
}

func (d Deleter) deleteTopic(ctx context.Context, held []string, remove func(context.Context, string) error) error {
	t, e := d.topic, d.topic.engine
	name := t.Info().Name
	if err := e.checkWritable(); err != nil {
		return err
	}
	if t.Info().Deleted { // the name may be another topic's by now
		return fault.TopicDeleted(name)
	}
	// An error may come after the deletion has been committed.
	err := remove(ctx, name)
	if !t.Info().Deleted {
		return err
	}
	if len(held) == 0 {
		d.log(name, "the topic, which held no records")
	}
	const partitionsPerLine = 50
	for some := range slices.Chunk(held, partitionsPerLine) {
		d.log(name, "the topic, with the offsets "+strings.Join(some, " "))
	}
	e.opts.Metrics.Forget(name)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.topics[name] == t {
		delete(e.topics, name)
	}
	return err
}

// boundsTimeout limits the wait for heldOffsets, so that an offline partition cannot hold up a change to its topic.
const boundsTimeout = 2 * time.Second

// heldOffsets returns PARTITION:FIRST-LAST for each partition that has records, or PARTITION:? if that cannot be known.
func (t *Topic) heldOffsets(ctx context.Context) (held []string) {
	ctx, cancel := context.WithTimeout(ctx, boundsTimeout)
	defer cancel()
	for number := range t.Info().Partitions {
		if start, end, err := t.source.Partition(number).Bounds(ctx); err != nil {
			held = append(held, fmt.Sprintf("%d:?", number))
		} else if end > start {
			held = append(held, fmt.Sprintf("%d:%d-%d", number, start, end-1))
		}
	}
	return held
}

// DeleteBefore is Topic.DeleteBefore.
func (d Deleter) DeleteBefore(ctx context.Context, partition int, offset int64) error {
	name := d.topic.Info().Name
	if partition == AllPartitions {
		return d.errNeedsPartition("delete-before")
	}
	return d.topic.control(partition, func(p source.Partition) error {
		start, _, err := p.Bounds(ctx)
		if err == nil {
			err = p.DeleteBefore(ctx, offset)
		}
		if err == nil && offset > start {
			d.log(source.PathOf(name, partition), fmt.Sprintf("the offsets %d-%d", start, offset-1))
		}
		return err
	})
}

func (d Deleter) errNeedsPartition(command string) error {
	return fault.Invalid.Errorf("%s needs a partition, since each has its own offsets", command).
		Remedy("write it to a partition's ctl, such as %s/0/ctl", d.topic.Info().Name)
}

// Abort is for topicfs's own front ends. It aborts the chosen ones of the Kafka clients' transactions
// that are open in one partition or in any, and counts them. Each is aborted in all its partitions.
func (d Deleter) Abort(partition int, chosen func(source.OpenTransaction) bool) (aborted int, err error) {
	store, ok := d.topic.engine.source.(source.Store)
	if !ok {
		return 0, fault.NotPermitted.Errorf("only a data folder's transactions can be aborted here").Remedy("use kafka-transactions")
	}
	err = d.topic.control(partition, func(p source.Partition) error {
		open, err := p.(source.StorePartition).OpenTransactions()
		for _, t := range open {
			if t.ID == "" || !chosen(t) {
				continue
			}
			if failure := store.Transactions().Abort(t.Producer); failure != nil {
				err = cmp.Or(err, source.UnlessGone(failure)) // it may just have ended
				continue
			}
			aborted++
			d.topic.engine.opts.Log.Info(fmt.Sprintf("%s aborted the transaction of %.200q", d.who, t.ID), fault.PathKey, d.topic.Info().Name)
		}
		return err
	})
	return aborted, err
}

func (d Deleter) log(path, what string) {
	d.topic.engine.opts.Log.Info(d.who+" deleted "+what, fault.PathKey, path)
}
