package cluster

import (
	"cmp"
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
)

// After a power cut or an unclean election, a leader may lack the end of the log, and give
// those offsets to other records. So a partition remembers the last record that was read of it,
// and looks for that again whenever its leader may have changed or restarted.

// leadership changes whenever a log may have been truncated. The leader epoch alone would not do, since under
// ZooKeeper a broker can restart within one. A restart breaks every connection, so their count is part of it.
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
	if err == nil {
		c.counts[broker.NodeID]++
	}
}

func (c *connections) to(broker int32) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[broker]
}

// readMark is how far a reader has seen the log reach. Unlike bounds, it is kept until a later leader has confirmed it.
type readMark struct {
	seen  leadership // as it was before the request that showed it
	next  int64
	epoch int32
	// last is the record before it, or zero if that was not read.
	last recordID
}

func (e readMark) hasRecord() bool { return e.last != recordID{} }

// recordID tells a record from another that took its offset. A batch would not do, since
// topicfs joins batches when it packs or compacts them.
type recordID struct {
	offset      int64
	fingerprint uint64
}

func markAfter(b batch.Batch, seen leadership) (readMark, error) {
	last, err := lastRecord(b, b.NextOffset())
	return readMark{seen, b.NextOffset(), b.LeaderEpoch(), last}, err
}

// lastRecord returns the last of a batch's records below an offset, or zero if none can be decoded.
// It fails only for lack of memory, since damage is for the batch's reader to report.
func lastRecord(b batch.Batch, below int64) (recordID, error) {
	records := batch.GetReader()
	defer batch.PutReader(records)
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

// history holds the marks of a partition's readers, and counts the truncations that have been found.
type history struct {
	mu          sync.Mutex
	ends        []readMark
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

// replace adds a mark and removes some old ones. A truncation takes everything from some offset on,
// so only the furthest mark of each leadership is needed: one with a record to compare, and one without.
func (h *history) replace(truncations int64, end readMark, old ...readMark) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.truncations != truncations {
		return
	}
	h.ends = slices.DeleteFunc(h.ends, func(e readMark) bool { return slices.Contains(old, e) })
	i := slices.IndexFunc(h.ends, func(e readMark) bool { return e.seen == end.seen && e.hasRecord() == end.hasRecord() })
	if i < 0 {
		h.ends = append(h.ends, end)
	} else if end.next > h.ends[i].next {
		h.ends[i] = end
	}
}

// markEnd is for a reader who starts at the end. After a truncation it would miss the records that take the offsets
// below its start. The epoch mostly shows that, but a partition's only replica may restart within one, so there the last batch is read too.
func (p *partition) markEnd(ctx context.Context, truncations int64, b *bounds) error {
	end := readMark{seen: b.seen, next: b.stable, epoch: b.epoch}
	h := &p.history
	h.mu.Lock()
	known := slices.ContainsFunc(h.ends, func(e readMark) bool { return e.next >= end.next })
	h.mu.Unlock()
	if known {
		return nil
	}
	if len(p.placement.Load().Replicas) == 1 {
		c, err := p.fetchBatches(ctx, end.next-1, 1)
		if err == nil && len(c.batches) > 0 {
			end, err = markAfter(c.batches[0].Batch, c.seen)
		}
		if err != nil && !isGone(err) {
			return err
		}
	}
	h.replace(truncations, end)
	return nil
}

// isGone reports whether a fetch failed for records that are deleted or unreadable. Only their epoch can then be checked.
func isGone(err error) bool { return errors.Is(err, fault.Stale) || errors.Is(err, fault.Damaged) }

// Truncations returns how often the log has been found to have lost records that were read.
// The answer holds as of the last answer from the leader. It sends no request unless the leadership has changed.
func (p *partition) Truncations(ctx context.Context) (int64, error) {
	h, now := &p.history, p.leadership()
	h.mu.Lock()
	truncations := h.truncations
	doubtful := slices.DeleteFunc(slices.Clone(h.ends), func(e readMark) bool { return e.seen == now })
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
func (p *partition) lostBelow(ctx context.Context, leader kmsg.Requestor, end readMark) (string, error) {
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
	case !end.hasRecord():
		return "", nil
	}
	c, err := p.fetchOne(ctx, leader, end.last.offset, 1)
	switch {
	case isGone(err):
		return "", nil
	case err != nil || len(c.batches) == 0:
		return "", err
	}
	// No record at that offset is no loss, since compaction may have dropped it. Only another record in its place is.
	now, err := lastRecord(c.batches[0].Batch, end.last.offset+1)
	if err != nil || now == (recordID{}) || now.offset != end.last.offset || now == end.last {
		return "", err
	}
	return fmt.Sprintf("the offsets up to %d", end.next-1), nil
}

// endOfEpoch returns where the leader's records of an epoch end, or unknown.
func (p *partition) endOfEpoch(ctx context.Context, leader kmsg.Requestor, epoch int32) (int64, error) {
	if epoch < 0 {
		return unknown, nil
	}
	wanted := kmsg.OffsetForLeaderEpochRequestTopicPartition{
		Partition: p.number, CurrentLeaderEpoch: p.placement.Load().epoch, LeaderEpoch: epoch,
	}
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.ReplicaID, req.Topics = unknown, []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: p.topic.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{wanted},
	}}
	resp, err := ask(ctx, leader, req)
	answered, err := sole(resp.Topics, err)
	r, err := sole(answered.Partitions, err)
	err = cmp.Or(err, kerr.ErrorForCode(r.ErrorCode))
	if err != nil && !retriable(err) { // not every server answers this for clients
		return unknown, nil
	}
	return r.EndOffset, err
}

// noteTruncation fails the open readers of the log and drops its cache, unless another caller has just done so.
func (p *partition) noteTruncation(truncations int64, lost string) {
	s, h := p.topic.source, &p.history
	cause := fault.Stale.Errorf("the cluster has lost %s of %s, as after a power cut or an unclean leader election, "+
		"and other records may have them now", lost, p.Path()).Remedy("open the file again")
	h.mu.Lock()
	if h.truncations != truncations {
		h.mu.Unlock()
		return
	}
	h.truncations, h.ends, h.latest = truncations+1, nil, cause
	s.cache.Forget(origin{p}, cause)
	h.mu.Unlock()
	p.bounds.Store(nil)
	p.mu.Lock()
	p.shownEnd.Store(0)
	p.mu.Unlock()
	s.follower.deliver(p, nil)
	p.wake()
	s.warn(p.Path(), cause)
}
