package cluster

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/cluster/spool"
)

// partition implements source.Partition.
type partition struct {
	topic     *topic
	number    int32
	placement atomic.Pointer[placement]
	bounds    atomic.Pointer[bounds]
	history   history

	mu sync.Mutex // not needed to read the two ends
	// knownEnd is where a broker last said that the records end, or unknown.
	knownEnd atomic.Int64
	// shownEnd is the highest that knownEnd has been since the last truncation. Readers may count on records up to there.
	shownEnd atomic.Int64
	grewAt   time.Time // when knownEnd was last seen to rise
	// listeners are woken by news of the partition. Those marked true have no long poll, so the watcher asks for them.
	listeners map[*chan<- struct{}]bool
}

var _ source.Replicated = (*partition)(nil)

// placement is where a partition's replicas are, as of a leader epoch. Requests carry the
// epoch, so that a broker refuses them if there has been an election that we have not heard of.
type placement struct {
	source.Replication
	epoch int32
}

const unknown = -1

func newPartition(t *topic, number int) *partition {
	p := &partition{topic: t, number: int32(number), listeners: map[*chan<- struct{}]bool{}}
	p.knownEnd.Store(unknown)
	p.placement.Store(&placement{source.Replication{Leader: unknown}, unknown})
	return p
}

func (p *partition) leader() int32 { return p.placement.Load().Leader }

// groupBy sorts things by a key: by leader, so that each broker gets one request, or by topic, as a request lists them.
func groupBy[K comparable, T any](things []T, keyOf func(T) K) map[K][]T {
	groups := map[K][]T{}
	for _, thing := range things {
		key := keyOf(thing)
		groups[key] = append(groups[key], thing)
	}
	return groups
}

// broker returns where to send a leader's requests.
func (s *Source) broker(leader int32) kmsg.Requestor {
	if leader < 0 {
		return noLeader{}
	}
	return s.client.Broker(int(leader))
}

type noLeader struct{}

func (noLeader) Request(context.Context, kmsg.Request) (kmsg.Response, error) {
	return nil, brokerError(kerr.LeaderNotAvailable.Code, new("the partition is offline, since none of its replicas can lead it"))
}

// onLeader is Source.call for a request to the partition's leader, whichever broker that becomes.
func (p *partition) onLeader(ctx context.Context, verb string, try func(context.Context, kmsg.Requestor) error) error {
	return p.topic.call(ctx, verb+" "+p.Path(), func(ctx context.Context) error { return try(ctx, p.topic.source.broker(p.leader())) })
}

func (p *partition) Path() string  { return source.PathOf(p.topic.name, int(p.number)) }
func (p *partition) Siblings() int { return p.topic.state.Load().info.Partitions }

func (p *partition) Compacted() bool {
	info := p.topic.state.Load().info
	return info.Settings.Compact || info.UnknownSettings
}

func (p *partition) Writable() bool { return p.leader() >= 0 }

// Sync has nothing to do: a record is acknowledged only once all in-sync replicas have it.
func (p *partition) Sync(context.Context) error { return p.topic.alive() }

func (p *partition) Roll(context.Context) error {
	return fault.Invalid.Errorf("roll is not available on a cluster, since Kafka has no call for it").
		Remedy("lower segment.ms or segment.bytes in %s/config", p.topic.name)
}

func (p *partition) Clean(context.Context) error {
	return fault.Invalid.Errorf("clean is not available on a cluster, since Kafka has no call for it").
		Remedy("the brokers clean by themselves; to hurry them, lower retention.ms or max.compaction.lag.ms in %s/config", p.topic.name)
}

func (p *partition) DeleteBefore(ctx context.Context, offset int64) error {
	s, t := p.topic.source, p.topic
	if err := s.checkDelete("records"); err != nil {
		return err
	}
	if offset < 0 { // to Kafka, -1 means all of them
		return fault.Invalid.Errorf("the offset %d is negative", offset)
	}
	// The request names the topic, so it must still be the one that was meant.
	if err := t.confirm(ctx, time.Now()); err != nil {
		return err
	}
	defer p.bounds.Store(nil)
	return t.change(ctx, fmt.Sprintf("delete the records of %s below %d", p.Path(), offset), func(ctx context.Context) error {
		req := &kmsg.DeleteRecordsRequest{TimeoutMillis: s.requestMillis(), Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.number, Offset: offset}},
		}}}
		resp, err := ask(ctx, s.broker(p.leader()), req)
		answered, err := sole(resp.Topics, err)
		r, err := sole(answered.Partitions, err)
		return cmp.Or(err, lacking(kerr.ErrorForCode(r.ErrorCode), "Delete", t.name))
	})
}

func (p *partition) OpenRange(ctx context.Context, from, to int64, measure batch.Measure) (source.Range, error) {
	r, err := p.topic.source.cache.Open(ctx, origin{p}, from, to, measure)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// origin is a partition as the cache sees it.
type origin struct{ *partition }

// Bounds is what the cache calls before it reuses or extends a range. So this is where a topic that was
// made anew under the same name is noticed, and a log that has lost records.
func (o origin) Bounds(ctx context.Context) (start, stable int64, err error) {
	if err := o.topic.confirm(ctx, source.RequestStart(ctx)); err != nil {
		return 0, 0, err
	}
	if start, stable, err = o.partition.Bounds(ctx); err == nil {
		_, err = o.Truncations(ctx)
	}
	return start, stable, err
}

func (o origin) Feed(from int64) spool.Feed {
	return &stream{partition: o.partition, from: from, next: from, truncations: o.history.count()}
}

func (p *partition) SegmentFiles(context.Context) ([]fs.FileInfo, error) { return nil, errNoSegments() }

func (p *partition) OpenSegmentFile(context.Context, string) (*os.File, error) {
	return nil, errNoSegments()
}

func (p *partition) PartOffsets(context.Context) ([]int64, error) { return nil, errNoSegments() }

func (p *partition) Part(context.Context, int64) (source.Part, error) {
	return source.Part{}, errNoSegments()
}

func errNoSegments() error {
	return fault.NotFound.Errorf("a cluster's segment files are on its brokers")
}
