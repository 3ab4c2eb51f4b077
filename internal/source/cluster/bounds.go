package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/internal/source"
)

// listTimeout is how long a silent leader may delay ListBounds, and so the answers of the other leaders.
const listTimeout = 3 * time.Second

// bounds is a leader's last answer about a partition. Once shared it never changes.
type bounds struct {
	asked         time.Time
	seen          leadership // as it was before the request
	epoch         int32      // of the leader that answered, or a later one
	start, stable int64
	size          logSize // zero unless the size was asked for at these same offsets
}

// boundsSince returns the last answer if it was asked for after a time, and no later record is known. Otherwise it returns nil.
func (p *partition) boundsSince(began time.Time) *bounds {
	if b := p.bounds.Load(); b != nil && b.asked.After(began) && b.stable >= p.end() {
		return b
	}
	return nil
}

func (p *partition) Bounds(ctx context.Context) (start, stable int64, err error) {
	b, err := p.currentBounds(ctx)
	if err != nil {
		return 0, 0, err
	}
	return b.start, b.stable, nil
}

func (p *partition) currentBounds(ctx context.Context) (*bounds, error) {
	s, began := p.topic.source, source.RequestStart(ctx)
	b := p.boundsSince(began)
	// A request that goes on from the first partition to another will want them all.
	if first := p.topic.partition(0).bounds.Load(); b == nil && p.number > 0 && first != nil && first.asked.After(began) {
		bounded, cancel := context.WithTimeout(ctx, s.config.CallTimeout/4)
		defer cancel()
		leader, partitions := p.withSameLeader()
		answers, _ := s.askBounds(bounded, leader, partitions) // if p is not among them, it is asked by itself
		b = answers[p]
	}
	if b == nil {
		return p.refreshBounds(ctx)
	}
	return b, p.topic.alive()
}

// withSameLeader returns p's leader, and all the partitions of the topic that it leads.
// They are asked about together. Other leaders are left out, since a frozen one would delay the answer about p.
func (p *partition) withSameLeader() (leader kmsg.Requestor, partitions []*partition) {
	id, all := p.leader(), slices.Clone(p.topic.state.Load().partitions)
	return p.topic.source.broker(id), slices.DeleteFunc(all, func(other *partition) bool { return other.leader() != id })
}

func (p *partition) refreshBounds(ctx context.Context) (b *bounds, err error) {
	err = p.onLeader(ctx, "find the offsets of", func(ctx context.Context, leader kmsg.Requestor) error {
		answers, err := p.topic.source.askBounds(ctx, leader, []*partition{p})
		b = answers[p]
		return err
	})
	return b, err
}

// askBounds asks a leader once about some partitions, and stores each answer in its partition.
// It returns the answers that it got, beside the first error.
func (s *Source) askBounds(ctx context.Context, leader kmsg.Requestor, partitions []*partition) (map[*partition]*bounds, error) {
	answers := make(map[*partition]*bounds, len(partitions))
	for _, p := range partitions {
		answers[p] = &bounds{asked: time.Now(), seen: p.leadership()}
	}
	// One request may name a partition only once, so the starts and the ends take one each.
	var starts map[partitionName]listedOffset
	var startErr error
	var second sync.WaitGroup
	second.Go(func() { starts, startErr = s.listOffsets(ctx, leader, partitions, atStart, uncommitted) })
	ends, err := s.listOffsets(ctx, leader, partitions, atEnd, s.isolation())
	second.Wait()
	for p, b := range answers {
		start, hasStart := starts[p.name()]
		end, hasEnd := ends[p.name()]
		if !hasStart || !hasEnd {
			delete(answers, p)
			continue
		}
		b.epoch, b.start, b.stable = p.placement.Load().epoch, start.Offset, max(end.Offset, start.Offset)
		if last := p.bounds.Load(); last != nil && last.start == b.start && last.stable == b.stable {
			b.size = last.size
		}
		p.bounds.Store(b)
		p.setEnd(end.Offset, b.asked)
	}
	return answers, cmp.Or(err, startErr)
}

// ListBounds sends two requests to each leader.
func (s *Source) ListBounds(ctx context.Context, names []string) (listed map[string][]source.Bounds, err error) {
	if names == nil {
		if names, err = s.Topics(ctx); err != nil {
			return nil, err
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	// One topic that cannot be described does not hide the others.
	err = s.call(ctx, "look up topics", func(ctx context.Context) error { return s.refresh(ctx, names...) })
	listed = map[string][]source.Bounds{}
	var unanswered []*partition
	for _, name := range names {
		if t := s.knownAs(name); t != nil {
			partitions := t.state.Load().partitions
			listed[name], unanswered = make([]source.Bounds, len(partitions)), append(unanswered, partitions...)
		}
	}
	bounded, cancel := context.WithTimeout(ctx, min(s.config.CallTimeout, listTimeout))
	defer cancel()
	s.listFromLeaders(bounded, unanswered, listed)
	// A leader may just have moved, or have yet to hear of a new topic.
	unanswered = slices.DeleteFunc(unanswered, func(p *partition) bool { return listed[p.topic.name][p.number].Err == nil })
	if len(unanswered) > 0 && retry.Sleep(bounded, propagationDelay) && s.refresh(bounded, names...) == nil {
		s.listFromLeaders(bounded, unanswered, listed)
	}
	return listed, cmp.Or(ctx.Err(), err)
}

func (s *Source) listFromLeaders(ctx context.Context, all []*partition, listed map[string][]source.Bounds) {
	var leaders sync.WaitGroup
	for leader, partitions := range groupBy(all, (*partition).leader) {
		leaders.Go(func() {
			answers, err := s.askBounds(ctx, s.broker(leader), partitions)
			for _, p := range partitions {
				entry := &listed[p.topic.name][p.number]
				if b := answers[p]; b != nil {
					*entry = source.Bounds{Start: b.start, End: b.stable}
				} else {
					entry.Err = fault.Timeout.Errorf("cannot find the offsets of %s: %v", p.Path(), err).Remedy("see %s/status", p.topic.name)
				}
			}
		})
	}
	leaders.Wait()
}
