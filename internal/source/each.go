package source

import (
	"context"
	"errors"
	"time"

	"topicfs/internal/base/fault"
)

// EachTopic visits the named topics, or all if names is nil. It goes on after an error,
// and passes over what is deleted meanwhile.
func EachTopic(ctx context.Context, s Source, names []string, visit func(Topic) error) (err error) {
	if names == nil {
		names, err = s.Topics(ctx)
	}
	for _, name := range names {
		topic, topicErr := s.Topic(ctx, name)
		if topicErr == nil {
			topicErr = visit(topic)
		}
		err = errors.Join(err, UnlessGone(topicErr))
	}
	return err
}

// UnlessGone drops an error which says only that something does not exist, or no longer does.
func UnlessGone(err error) error {
	if errors.Is(err, fault.NotFound) || errors.Is(err, fault.Stale) {
		return nil
	}
	return err
}

// BoundsOfEach implements Source.ListBounds by asking each partition.
func BoundsOfEach(ctx context.Context, s Source, names []string) (map[string][]Bounds, error) {
	byTopic := map[string][]Bounds{}
	return byTopic, EachTopic(ctx, s, names, func(topic Topic) error {
		info := topic.Info()
		bounds := make([]Bounds, info.Partitions)
		for number := range bounds {
			if b := &bounds[number]; info.Absent[number] {
				b.Err = fault.NotFound.Errorf("partition %d of %s lies on other brokers", number, info.Name)
			} else {
				b.Start, b.End, b.Err = topic.Partition(number).Bounds(ctx)
			}
		}
		byTopic[info.Name] = bounds
		return nil
	})
}

// LastAppendOf implements Topic.LastAppend by asking each partition.
func LastAppendOf(t Topic) (latest time.Time) {
	for number := range t.Info().Partitions {
		if at := t.Partition(number).LastAppend(); at.After(latest) {
			latest = at
		}
	}
	return latest
}
