package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

// extent is a partition's offsets and size, as its leader gave them.
type extent struct {
	asked      time.Time
	start, end int64
	// bytes, unless unknown, is the size of the offsets from localStart on. Those before it are in remote storage.
	bytes, localStart int64
}

// logBytes asks a broker once for the sizes of some of a topic's logs. It leaves out
// those that it is not told, since the question needs a right that many users lack.
func (t *topic) logBytes(ctx context.Context, broker kmsg.Requestor, partitions []*partition) (map[int32]int64, error) {
	wanted := kmsg.DescribeLogDirsRequestTopic{Topic: t.name}
	for _, p := range partitions {
		wanted.Partitions = append(wanted.Partitions, p.number)
	}
	resp, err := (&kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{wanted}}).RequestWith(ctx, broker)
	if err != nil {
		if isTooOld(err) {
			return nil, nil
		}
		return nil, err
	}
	sizes := map[int32]int64{}
	for _, dir := range resp.Dirs {
		for _, stored := range dir.Topics {
			for _, log := range stored.Partitions {
				if stored.Topic == t.name && !log.IsFuture {
					sizes[log.Partition] = log.Size
				}
			}
		}
	}
	return sizes, nil
}

func sizeIn(sizes map[int32]int64, p *partition) int64 {
	if size, told := sizes[p.number]; told {
		return size
	}
	return unknown
}

func (p *partition) LogBytes(ctx context.Context) (size int64, err error) {
	err = p.onLeader(ctx, "find the size of", func(ctx context.Context, leader kmsg.Requestor) error {
		sizes, err := p.topic.logBytes(ctx, leader, []*partition{p})
		size = sizeIn(sizes, p)
		return err
	})
	return size, err
}

// askLeaderAboutAll notes the bounds, and perhaps the extents, of all the topic's partitions that have
// p's leader. That takes three requests, however many of them a listing goes on to ask about. Other
// leaders are not asked, since one that is frozen would hold this one up. It returns the first error.
func (p *partition) askLeaderAboutAll(ctx context.Context, withSizes bool) error {
	t, s, leader := p.topic, p.topic.source, p.leader()
	state, broker, asked := t.state.Load(), s.broker(leader), time.Now()
	partitions := slices.DeleteFunc(slices.Clone(state.partitions), func(other *partition) bool { return other.leader() != leader })
	var starts, localStarts, ends map[partitionName]listedOffset
	var sizes map[int32]int64
	var all errgroup.Group
	all.Go(func() (err error) {
		starts, err = s.listOffsets(ctx, broker, partitions, atStart, uncommitted)
		return err
	})
	all.Go(func() (err error) {
		ends, err = s.listOffsets(ctx, broker, partitions, atEnd, s.isolation())
		return err
	})
	if withSizes {
		all.Go(func() (err error) { sizes, err = t.logBytes(ctx, broker, partitions); return err })
	}
	if withSizes && state.tiered {
		localStarts, _ = s.listOffsets(ctx, broker, partitions, atLocalStart, uncommitted) // without them, all is taken to be local
	}
	err := all.Wait()
	for _, p := range partitions {
		start, hasStart := starts[p.name()]
		if end, hasEnd := ends[p.name()]; hasStart && hasEnd {
			if withSizes {
				p.lastExtent.Store(&extent{asked, start.Offset, end.Offset, sizeIn(sizes, p), max(localStarts[p.name()].Offset, start.Offset)})
			}
			p.noteBounds(asked, start.Offset, end.Offset)
			p.raiseEnd(end.Offset)
		}
	}
	return err
}

// extent returns one that is fresh and that reaches the given offset, if the log does.
func (p *partition) extent(ctx context.Context, reaching int64) (found extent, err error) {
	t, last := p.topic, p.lastExtent.Load()
	if last != nil && time.Since(last.asked) < freshFor && last.end >= reaching {
		return *last, t.alive()
	}
	err = t.source.call(ctx, "find the size of "+p.Path(), t.guarded(func(ctx context.Context) error {
		err := p.askLeaderAboutAll(ctx, true)
		if now := p.lastExtent.Load(); now != nil && now != last {
			found = *now
			return nil
		}
		return cmp.Or[error](err, errUnanswered)
	}))
	return found, err
}

// share spreads the log's bytes evenly over its offsets. It is unknown if they are all in remote storage.
func (e extent) share(offsets int64) int64 {
	if e.bytes == unknown || e.localStart > e.start && e.localStart >= e.end {
		return unknown
	}
	return int64(min(float64(e.bytes)*float64(offsets)/float64(max(e.end-e.localStart, 1)), 1<<60))
}

func (p *partition) ShareOfLog(ctx context.Context, from, to int64) (int64, error) {
	e, err := p.extent(ctx, from+1)
	return e.share(to - from), err
}

func (p *partition) EstimateBytes(ctx context.Context, from, to int64) (int64, error) {
	const guessedRecordBytes = 100
	e, err := p.extent(ctx, p.end())
	if err != nil {
		return 0, err
	}
	if min(to, e.end) <= max(from, e.start) {
		// Programs do not read a file of size 0, so that answer must not be an old one.
		_, stable, err := p.Bounds(ctx)
		if err != nil || min(to, stable) <= max(from, e.start) {
			return 0, err
		}
		if e, err = p.extent(ctx, stable); err != nil {
			return 0, err
		}
	}
	offsets := max(min(to, e.end)-max(from, e.start), 1)
	if share := e.share(offsets); share != unknown {
		return max(share, 1), nil
	}
	return offsets * guessedRecordBytes, nil
}
