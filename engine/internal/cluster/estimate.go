package cluster

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

// offsetsSnapshot is the extent of each of a topic's partitions. It takes three requests
// to each leader, however many partitions a listing goes on to ask about.
type offsetsSnapshot struct {
	taken   time.Time
	extents map[int32]extent
}

type extent struct {
	start, end int64
	bytes      int64 // or unknown
}

type snapshots struct {
	latest atomic.Pointer[offsetsSnapshot]
}

func (s *snapshots) forget() { s.latest.Store(nil) }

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

// takeSnapshot covers whichever partitions answer, and returns the first error beside them.
func (t *topic) takeSnapshot(ctx context.Context, withSizes bool) (*offsetsSnapshot, error) {
	s := t.source
	made := &offsetsSnapshot{taken: time.Now(), extents: map[int32]extent{}}
	var mu sync.Mutex
	var all errgroup.Group
	for leader, partitions := range byLeader(t.state.Load().partitions, func(p *partition) *partition { return p }) {
		all.Go(func() error {
			var starts, ends map[partitionName]listedOffset
			var sizes map[int32]int64
			var three errgroup.Group
			broker := s.broker(leader)
			three.Go(func() (err error) {
				starts, err = s.listOffsets(ctx, broker, partitions, atStart, uncommitted)
				return err
			})
			three.Go(func() (err error) {
				ends, err = s.listOffsets(ctx, broker, partitions, atEnd, s.isolation())
				return err
			})
			if withSizes {
				three.Go(func() (err error) { sizes, err = t.logBytes(ctx, broker, partitions); return err })
			}
			err := three.Wait()
			mu.Lock()
			defer mu.Unlock()
			for _, p := range partitions {
				start, hasStart := starts[p.name()]
				if end, hasEnd := ends[p.name()]; hasStart && hasEnd {
					made.extents[p.number] = extent{start: start.Offset, end: end.Offset, bytes: sizeIn(sizes, p)}
					p.noteBounds(made.taken, start.Offset, end.Offset)
					p.raiseEnd(end.Offset)
				}
			}
			return err
		})
	}
	return made, all.Wait()
}

// extent comes from a snapshot that is fresh and that reaches the given offset, if the log does.
func (p *partition) extent(ctx context.Context, reaching int64) (found extent, err error) {
	t := p.topic
	if latest := t.snapshots.latest.Load(); latest != nil && time.Since(latest.taken) < freshFor {
		if found, ok := latest.extents[p.number]; ok && found.end >= reaching {
			return found, t.alive()
		}
	}
	err = t.source.call(ctx, "find the size of "+p.Path(), t.guarded(func(ctx context.Context) error {
		made, err := t.takeSnapshot(ctx, true)
		t.snapshots.latest.Store(made)
		var ok bool
		if found, ok = made.extents[p.number]; ok {
			return nil
		} else if err == nil {
			return errUnanswered
		}
		return err
	}))
	return found, err
}

// share spreads the log's bytes evenly over its offsets.
func (e extent) share(offsets int64) int64 {
	if e.bytes == unknown {
		return unknown
	}
	return int64(min(float64(e.bytes)*float64(offsets)/float64(max(e.end-e.start, 1)), 1<<60))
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
	if e.bytes == unknown {
		return offsets * guessedRecordBytes, nil
	}
	return max(e.share(offsets), 1), nil
}
