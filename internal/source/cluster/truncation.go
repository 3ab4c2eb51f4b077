package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source/cluster/spool"
)

// After a power cut or an unclean election, a leader may lack the end of the log, and give
// those offsets to other records. So a partition remembers the last record that was read of it,
// and looks for that again whenever its leader may have changed or restarted.

// leadership tells apart the times between which a log may have been truncated. The leader epoch
// alone does not, since under ZooKeeper a broker can restart within one. But a restart breaks every connection.
type leadership struct {
	leader, epoch int32
	connections   int64
}

func (p *partition) leadership() leadership {
	placed := p.placement.Load()
	return leadership{placed.Leader, placed.epoch, p.topic.source.connections.to(placed.Leader)}
}

// connections counts those that have been made to each broker.
type connections struct {
	mu     sync.Mutex
	counts map[int32]int64
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (c *connections) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[int32]int64{}
	}
	if err == nil {
		c.counts[broker.NodeID]++
	}
}

func (c *connections) to(broker int32) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[broker]
}

// logEnd is how far the log was seen to reach.
type logEnd struct {
	seen  leadership // as it was before the request that showed it
	next  int64
	epoch int32
	// last is the record before it, or zero if that was not read.
	last recordID
}

// recordID tells a record from another that took its offset. A batch would not do, since
// topicfs joins batches when it packs or compacts them.
type recordID struct {
	offset      int64
	fingerprint uint64
}

func endOf(b batch.Batch, seen leadership) (logEnd, error) {
	last, err := lastRecord(b, b.NextOffset())
	return logEnd{seen, b.NextOffset(), b.LeaderEpoch(), last}, err
}

// lastRecord returns the last of a batch's records below an offset, or zero if none can be decoded.
// It fails only for lack of memory, since damage is for the batch's reader to report.
func lastRecord(b batch.Batch, below int64) (recordID, error) {
	records := readers.Get().(*batch.Reader)
	defer func() {
		const maxKeptBytes = 8 << 20
		records.Release(maxKeptBytes)
		readers.Put(records)
	}()
	var rec batch.Record
	last := batch.Record{Offset: -1}
	for records.Reset(b); records.Next(&rec) && rec.Offset < below; {
		last = rec
	}
	if last.Offset < 0 {
		return recordID{}, records.Refusal()
	}
	return recordID{last.Offset, last.Fingerprint()}, nil
}

var readers = sync.Pool{New: func() any { return new(batch.Reader) }}

// survivesIn reports whether b, which the leader returns for the last record's offset, holds that record or,
// as after compaction, none in its place.
func (e logEnd) survivesIn(b batch.Batch) (bool, error) {
	now, err := lastRecord(b, e.last.offset+1)
	return now == recordID{} || now.offset != e.last.offset || now == e.last, err
}

// history is what a partition's readers rely on.
type history struct {
	mu          sync.Mutex
	ends        []logEnd
	truncations int64
	latest      error // describes the last of them
}

func (h *history) count() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.truncations
}

// since returns an error if the log has been truncated since count returned this number.
func (h *history) since(truncations int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.truncations != truncations {
		return h.latest
	}
	return nil
}

// replace notes an end, in place of some old ones. A truncation takes all from some offset
// on, so of the ends that were seen under one leadership only the furthest is kept.
func (h *history) replace(truncations int64, end logEnd, old ...logEnd) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.truncations != truncations {
		return
	}
	h.ends = slices.DeleteFunc(h.ends, func(e logEnd) bool { return slices.Contains(old, e) })
	i := slices.IndexFunc(h.ends, func(e logEnd) bool { return e.seen == end.seen && (e.last == recordID{}) == (end.last == recordID{}) })
	if i < 0 {
		h.ends = append(h.ends, end)
	} else if end.next > h.ends[i].next {
		h.ends[i] = end
	}
}

// noteEnd is for a reader who starts at the end, and would pass over any records that took the offsets
// below it. A partition's only replica may restart within an epoch, so there it also reads the last batch.
func (p *partition) noteEnd(ctx context.Context, truncations int64, end logEnd) error {
	h := &p.history
	h.mu.Lock()
	known := slices.ContainsFunc(h.ends, func(e logEnd) bool { return e.next >= end.next })
	h.mu.Unlock()
	if known {
		return nil
	}
	if len(p.placement.Load().Replicas) == 1 {
		c, err := p.fetchBatches(ctx, end.next-1, 1)
		if err == nil && len(c.batches) > 0 {
			end, err = endOf(c.batches[0].Batch, c.seen)
		}
		if err != nil && !isGone(err) {
			return err
		}
	}
	h.replace(truncations, end)
	return nil
}

// isGone reports whether a fetch failed for records that are deleted or unreadable. Their epoch must then do.
func isGone(err error) bool { return errors.Is(err, fault.Stale) || errors.Is(err, fault.Damaged) }

// Truncations returns how often the log has been found to have lost records that were read.
// The answer holds as of the last answer from the leader. It asks nothing while that is the same leader.
func (p *partition) Truncations(ctx context.Context) (int64, error) {
	h, now := &p.history, p.leadership()
	h.mu.Lock()
	truncations := h.truncations
	doubtful := slices.DeleteFunc(slices.Clone(h.ends), func(e logEnd) bool { return e.seen == now })
	h.mu.Unlock()
	for _, end := range doubtful {
		var lost string
		err := p.onLeader(ctx, "check the log of", func(ctx context.Context, leader kmsg.Requestor) (err error) {
			lost, err = p.lostBelow(ctx, leader, end)
			return lacking(err, "Read", p.topic.name)
		})
		if err != nil {
			return 0, err
		}
		if lost != "" {
			p.noteTruncation(truncations, lost)
			break
		}
		checked := end
		checked.seen = now
		h.replace(truncations, checked, end)
	}
	return h.count(), nil
}

// lostBelow says which offsets the leader has lost of those up to an end, or returns "".
func (p *partition) lostBelow(ctx context.Context, leader kmsg.Requestor, end logEnd) (string, error) {
	s := p.topic.source
	reaches, err := p.endOfEpoch(ctx, leader, end.epoch)
	if err == nil && reaches == unknown {
		var listed map[partitionName]listedOffset
		listed, err = s.listOffsets(ctx, leader, []*partition{p}, atEnd, uncommitted)
		reaches = listed[p.name()].Offset
	}
	switch {
	case err != nil:
		return "", err
	case reaches < end.next:
		return fmt.Sprintf("offsets %d-%d", reaches, end.next-1), nil
	case end.last == recordID{}:
		return "", nil
	}
	request := p.fetchRequest(end.last.offset, 1)
	answers, err := s.fetch(ctx, leader, []fetchRequest{request}, request.waitMillis())
	if err != nil {
		return "", err
	}
	c, err := request.result(answers[0])
	switch {
	case isGone(err):
		return "", nil
	case err != nil || len(c.batches) == 0:
		return "", err
	}
	if survives, err := end.survivesIn(c.batches[0].Batch); survives || err != nil {
		return "", err
	}
	return fmt.Sprintf("the offsets up to %d", end.next-1), nil
}

// endOfEpoch returns where the leader's records of an epoch end, or unknown.
func (p *partition) endOfEpoch(ctx context.Context, leader kmsg.Requestor, epoch int32) (end int64, err error) {
	if epoch < 0 {
		return unknown, nil
	}
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.ReplicaID, req.Topics = unknown, []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic:      p.topic.name,
		Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: p.number, CurrentLeaderEpoch: p.placement.Load().epoch, LeaderEpoch: epoch}},
	}}
	resp, err := req.RequestWith(ctx, leader)
	if err == nil {
		err = sole(resp.Topics, func(r *kmsg.OffsetForLeaderEpochResponseTopic) error {
			return sole(r.Partitions, func(r *kmsg.OffsetForLeaderEpochResponseTopicPartition) error {
				end = r.EndOffset
				return kerr.ErrorForCode(r.ErrorCode)
			})
		})
	}
	if err != nil && !retriable(err) { // not every server answers this for clients
		return unknown, nil
	}
	return end, err
}

// noteTruncation ends all that was read of the log, unless another caller has just done so.
func (p *partition) noteTruncation(truncations int64, lost string) {
	s, h := p.topic.source, &p.history
	cause := fault.Stale.Errorf("the cluster has lost %s of %s, as after a power cut or an unclean leader election, and other records may have them now",
		lost, p.Path()).Remedy("open the file again")
	h.mu.Lock()
	if h.truncations != truncations {
		h.mu.Unlock()
		return
	}
	h.truncations, h.ends, h.latest = truncations+1, nil, cause
	s.cache.Forget(origin{p}, cause)
	h.mu.Unlock()
	p.lastExtent.Store(nil)
	s.follower.forget(p)
	p.wake()
	s.warn(p.Path(), cause)
}

// origin is a partition as the cache sees it. The cache asks for the bounds before it
// reuses or extends a range, so that is where truncations are looked for.
type origin struct{ *partition }

func (o origin) Bounds(ctx context.Context) (start, stable int64, err error) {
	if start, stable, err = o.partition.Bounds(ctx); err == nil {
		_, err = o.Truncations(ctx)
	}
	return start, stable, err
}

func (o origin) Feed(from int64) spool.Feed {
	return &stream{partition: o.partition, from: from, next: from, truncations: o.history.count()}
}
