// Package engine gives topics, routing, consumer groups and keys over any source:
// a data folder, its archive, a broker's folder or a cluster.
//
// Start with [Open], [Engine.Topic], [Topic.Append] and [Topic.Records]. The packages
// segment, partition and retention are plumbing, as is what is marked here as being for topicfs's own front ends.
package engine

import (
	"context"
	"errors"
	"sync"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

// Access is a topic's owner, group and mode: UID, GID and Mode.
type Access = source.Access

// Engine is an open source. It is safe for concurrent use.
type Engine struct {
	source source.Source
	opts   Options

	mu     sync.Mutex
	topics map[string]*Topic
}

// Options returns what the source was opened with, and the defaults that were filled in.
func (e *Engine) Options() Options { return e.opts }

// Source is for topicfs's own front ends, which need more than this package shows.
func (e *Engine) Source() source.Source { return e.source }

// Topics returns the names of the topics, sorted.
func (e *Engine) Topics(ctx context.Context) ([]string, error) { return e.source.Topics(ctx) }

// Topic finds a topic. It returns the same value for as long as the topic lives.
func (e *Engine) Topic(ctx context.Context, name string) (*Topic, error) {
	if source.CheckTopicName(name) != nil {
		return nil, fault.NotFound.Errorf("there is no topic %q", name)
	}
	found, err := e.source.Topic(ctx, name)

	e.mu.Lock()
	defer e.mu.Unlock()
	topic := e.topics[name]
	if topic != nil && topic.Info().Deleted {
		delete(e.topics, name)
	}
	if err != nil {
		return nil, err
	}
	if topic == nil || topic.source != found {
		topic = e.newTopic(found)
		e.topics[name] = topic
	}
	return topic, nil
}

// CreateTopic makes a topic with the default number of partitions.
func (e *Engine) CreateTopic(ctx context.Context, name string, access Access) error {
	if err := errors.Join(e.checkWritable(), source.CheckTopicName(name)); err != nil {
		return err
	}
	if settings.IsInternalTopic(name) {
		return fault.Invalid.Errorf("the name %s is Kafka's own", name).Remedy("choose another")
	}
	if err := source.CheckCollision(ctx, e.source, name); err != nil {
		return err
	}
	return e.source.CreateTopic(ctx, name, access)
}

// Close makes all that was written durable, and releases the source.
func (e *Engine) Close() error { return e.source.Close() }

func (e *Engine) checkWritable() error { return source.CheckWritable(e.source) }
