package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// surveyTimeout is how long a silent leader may hold up the answers of the others.
const surveyTimeout = 3 * time.Second

// ListBounds implements source.BoundsLister, with two requests to each leader.
func (s *Source) ListBounds(ctx context.Context, names []string) (survey map[string][]source.Bounds, err error) {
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
	survey = map[string][]source.Bounds{}
	var unanswered []*partition
	for _, name := range names {
		if t := s.knownAs(name); t != nil {
			partitions := t.state.Load().partitions
			survey[name], unanswered = make([]source.Bounds, len(partitions)), append(unanswered, partitions...)
		}
	}
	bounded, cancel := context.WithTimeout(ctx, min(s.config.CallTimeout, surveyTimeout))
	defer cancel()
	s.surveyLeaders(bounded, unanswered, survey)
	// A leader may just have moved, or have yet to hear of a new topic.
	unanswered = slices.DeleteFunc(unanswered, func(p *partition) bool { return survey[p.topic.name][p.number].Err == nil })
	if len(unanswered) > 0 && pause(bounded, propagationDelay) && s.refresh(bounded, names...) == nil {
		s.surveyLeaders(bounded, unanswered, survey)
	}
	return survey, cmp.Or(ctx.Err(), err)
}

func (s *Source) surveyLeaders(ctx context.Context, all []*partition, survey map[string][]source.Bounds) {
	var leaders sync.WaitGroup
	for leader, partitions := range byLeader(all, func(p *partition) *partition { return p }) {
		leaders.Go(func() {
			starts, startErr := s.listOffsets(ctx, s.broker(leader), partitions, atStart, uncommitted)
			ends, endErr := s.listOffsets(ctx, s.broker(leader), partitions, atEnd, s.isolation())
			for _, p := range partitions {
				start, hasStart := starts[p.name()]
				end, hasEnd := ends[p.name()]
				bounds := source.Bounds{Start: start.Offset, End: max(end.Offset, start.Offset)}
				if !hasStart || !hasEnd {
					bounds.Err = fault.Timeout.Errorf("cannot find the offsets of %s: %v", p.Path(), cmp.Or(startErr, endErr, error(kerr.LeaderNotAvailable))).
						Remedy("see %s/status", p.topic.name)
				}
				survey[p.topic.name][p.number] = bounds
			}
		})
	}
	leaders.Wait()
}
