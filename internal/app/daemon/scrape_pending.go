package daemon

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/metrics"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

// Each age takes reading a record, which on a cluster or from an archive is a download. So a scrape
// reads only so many, and remembers them: a group that stands still, which is the one that matters, is read once.
const (
	pendingTimeout   = 2 * time.Second
	pendingAtOnce    = 8
	maxRemotePending = 256
)

// pendingAges finds the age of each group's first pending record. It is safe for concurrent use.
type pendingAges struct {
	last atomic.Pointer[map[recordPlace]int64] // the timestamps that the last scrape has used
}

type recordPlace struct {
	topic     *engine.Topic
	partition int
	offset    int64
}

func (a *pendingAges) add(ctx context.Context, e *engine.Engine, s *metrics.Scrape, positions []groups.Position) {
	ctx, cancel := context.WithTimeout(ctx, pendingTimeout)
	defer cancel()
	waiting := map[recordPlace][]groups.Position{}
	for _, p := range positions {
		if p.Lag() == 0 {
			s.PendingAge(p.Topic, p.Group, p.Partition, 0)
		} else if topic, err := e.Topic(ctx, p.Topic); err == nil && p.End != groups.Unknown {
			place := recordPlace{topic, p.Partition, p.Next}
			waiting[place] = append(waiting[place], p)
		}
	}
	timestamps := a.read(ctx, waiting, e.Source().Traits().Remote)
	a.last.Store(&timestamps)
	for place, timestamp := range timestamps {
		var age time.Duration
		if timestamp != batch.NoTimestamp {
			age = e.Options().Now().Sub(time.UnixMilli(timestamp))
		}
		for _, p := range waiting[place] {
			s.PendingAge(p.Topic, p.Group, p.Partition, age)
		}
	}
}

// read leaves out what it cannot read in time. A map's order is random, so that is not the same in each scrape.
func (a *pendingAges) read(ctx context.Context, places map[recordPlace][]groups.Position, isRemote bool) map[recordPlace]int64 {
	timestamps := map[recordPlace]int64{}
	var unknown []recordPlace
	for place := range places {
		if last := a.last.Load(); last != nil && (*last)[place] > 0 {
			timestamps[place] = (*last)[place]
		} else if !isRemote || len(unknown) < maxRemotePending {
			unknown = append(unknown, place)
		}
	}
	var mu sync.Mutex
	var all errgroup.Group
	all.SetLimit(pendingAtOnce)
	for _, place := range unknown {
		all.Go(func() error {
			timestamp, err := place.timestampBefore(ctx, places[place][0].End)
			if mu.Lock(); err == nil {
				timestamps[place] = timestamp
			}
			mu.Unlock()
			return nil
		})
	}
	_ = all.Wait() // none fails
	return timestamps
}

// timestampBefore returns that of the first record from the place on, or batch.NoTimestamp if there is none before an offset.
func (p recordPlace) timestampBefore(ctx context.Context, end int64) (int64, error) {
	partition, err := p.topic.Partition(p.partition)
	if err != nil {
		return 0, err
	}
	for rec, err := range source.Records(ctx, partition, p.offset, end) {
		if err != nil {
			return 0, err
		}
		return rec.Timestamp, nil
	}
	return batch.NoTimestamp, nil
}
