package cluster

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// logSize is how much of a partition its leader stores.
type logSize struct {
	asked time.Time
	// bytes, unless unknown, is the size of the offsets from localStart on. Those before it are in remote storage.
	bytes, localStart int64
}

// logBytes asks a broker once for the sizes of some of a topic's logs. A size that it does not tell is unknown.
// That is no error, since the request needs a right on the cluster that many users lack.
func (t *topic) logBytes(ctx context.Context, broker kmsg.Requestor, partitions []*partition) (map[int32]int64, error) {
	wanted, sizes := kmsg.DescribeLogDirsRequestTopic{Topic: t.name}, map[int32]int64{}
	for _, p := range partitions {
		wanted.Partitions = append(wanted.Partitions, p.number)
		sizes[p.number] = unknown
	}
	resp, err := ask(ctx, broker, &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{wanted}})
	if isTooOld(err) {
		return sizes, nil
	}
	for _, dir := range resp.Dirs {
		for _, stored := range dir.Topics {
			for _, log := range stored.Partitions {
				if stored.Topic == t.name && !log.IsFuture {
					sizes[log.Partition] = log.Size
				}
			}
		}
	}
	return sizes, err
}

func (p *partition) LogBytes(ctx context.Context) (size int64, err error) {
	err = p.onLeader(ctx, "find the size of", func(ctx context.Context, leader kmsg.Requestor) error {
		sizes, err := p.topic.logBytes(ctx, leader, []*partition{p})
		size = sizes[p.number]
		return err
	})
	return size, err
}

// askSizes is askBounds with the logs' sizes, for p and all that have its leader. It returns p's answer.
func (p *partition) askSizes(ctx context.Context) (*bounds, error) {
	t, s := p.topic, p.topic.source
	leader, partitions := p.withSameLeader()
	var sizes map[int32]int64
	var localStarts map[partitionName]listedOffset
	// After an error here, the sizes are unknown or the whole log is taken to be local.
	var others sync.WaitGroup
	others.Go(func() { sizes, _ = t.logBytes(ctx, leader, partitions) })
	if t.state.Load().tiered {
		others.Go(func() { localStarts, _ = s.listOffsets(ctx, leader, partitions, atLocalStart, uncommitted) })
	}
	answers, err := s.askBounds(ctx, leader, partitions)
	others.Wait()
	for answered, b := range answers {
		sized := *b
		sized.size = logSize{b.asked, sizes[answered.number], max(localStarts[answered.name()].Offset, b.start)}
		answered.bounds.CompareAndSwap(b, &sized)
		answers[answered] = &sized
	}
	if answers[p] == nil {
		return nil, cmp.Or[error](err, errUnanswered)
	}
	return answers[p], nil
}

// sizedBounds returns bounds that have a fresh size, and that reach the given offset if the log does.
func (p *partition) sizedBounds(ctx context.Context, reaching int64) (b *bounds, err error) {
	b = p.bounds.Load()
	if b != nil && time.Since(b.size.asked) < freshFor && b.stable >= reaching {
		return b, p.topic.alive()
	}
	err = p.onLeader(ctx, "find the size of", func(ctx context.Context, _ kmsg.Requestor) (err error) {
		b, err = p.askSizes(ctx)
		return err
	})
	return b, err
}

// share spreads the log's bytes evenly over its offsets. It is unknown if they are all in remote storage.
func (b *bounds) share(offsets int64) int64 {
	if b.size.bytes == unknown || b.size.localStart > b.start && b.size.localStart >= b.stable {
		return unknown
	}
	return int64(min(float64(b.size.bytes)*float64(offsets)/float64(max(b.stable-b.size.localStart, 1)), 1<<60))
}

func (p *partition) ShareOfLog(ctx context.Context, from, to int64) (int64, error) {
	b, err := p.sizedBounds(ctx, from+1)
	if err != nil {
		return 0, err
	}
	return b.share(to - from), nil
}

func (p *partition) EstimateBytes(ctx context.Context, from, to int64) (int64, error) {
	const guessedRecordBytes = 100
	b, err := p.sizedBounds(ctx, p.end())
	if err != nil {
		return 0, err
	}
	if min(to, b.stable) <= max(from, b.start) {
		// Programs do not read a file of size 0, so that size must not come from an old answer.
		_, stable, err := p.Bounds(ctx)
		if err != nil || min(to, stable) <= max(from, b.start) {
			return 0, err
		}
		if b, err = p.sizedBounds(ctx, stable); err != nil {
			return 0, err
		}
	}
	offsets := max(min(to, b.stable)-max(from, b.start), 1)
	if share := b.share(offsets); share != unknown {
		return max(share, 1), nil
	}
	return offsets * guessedRecordBytes, nil
}
