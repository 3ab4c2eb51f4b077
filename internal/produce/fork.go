package produce

import (
	"errors"

	"topicfs/internal/source"
)

// minForkedBatchBytes keeps a fork, which cuts each partition's share in two, from making tiny batches.
const minForkedBatchBytes = 8 << 10

// errNeedsTurn stops a fork at a record without a key. The round robin must place those in the order of the text.
var errNeedsTurn = errors.New("a forked producer does not spread records that have no key")

// Fork returns a producer with which another goroutine adds the later records of so many bytes,
// while p adds the earlier ones. It returns nil where that would not pay. A fork may refuse a record
// that p would take, and is never flushed: once both have done, join gives its records to p, or drops them.
func (p *Producer) Fork(bytes int) (fork *Producer, join func(keep bool)) {
	if bytes < source.TwoCoreBytes || p.opts.Receipt != nil || p.topic.traits.LargeBatches {
		return nil, nil
	}
	own := p.begin()
	if p.partition == source.AllPartitions && bytes/own.info.Partitions < minForkedBatchBytes {
		return nil, nil
	}
	forked, _ := pendingPool.Get().(*pending)
	forked.start(own.info, own.shape, own.now)
	forked.staged = own.staged
	return &Producer{topic: p.topic, partition: p.partition, pending: forked, forked: true}, func(keep bool) {
		defer forked.release()
		if !keep {
			return
		}
		for i, w := range forked.writes {
			slot := own.slotOf(w.Partition)
			own.builders[slot].Join(forked.builders[i])
		}
		own.expired += forked.expired
		own.named = own.named || forked.named
	}
}
