// Package engine gives topics, routing, consumer groups and keys over any source:
// a data folder, a broker's folder or a cluster.
//
// Start with [Open], [Engine.Topic], [Topic.Append] and [Topic.Records]. The packages
// segment, partition and retention are plumbing, as is whatever here takes an internal type.
package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

// The types that the engine shares with its sources.
type (
	// Traits says what a source can do.
	Traits = source.Traits
	// Access is a topic's owner, group and mode.
	Access = source.Access
	// Partition is one ordered log, for reading.
	Partition = source.Reader
	// Status describes a partition.
	Status = source.Status
	// Range is some of a partition's records as seekable text.
	Range = source.Range
	// Scanner yields batches in order.
	Scanner = source.Scanner
)

// NoEnd is the end of a range that grows.
const NoEnd = source.NoEnd

// Engine is an open source. It is safe for concurrent use.
type Engine struct {
	source  source.Source
	opts    Options
	members groups.Members

	mu     sync.Mutex
	topics map[string]*Topic
}

// Options returns what the source was opened with, and the defaults that were filled in.
func (e *Engine) Options() Options { return e.opts }

// Source is for topicfs's own front ends, which need more than this package shows.
func (e *Engine) Source() source.Source { return e.source }

// Traits says what the source can do.
func (e *Engine) Traits() Traits { return e.source.Traits() }

// Topics returns the names of the topics, sorted.
func (e *Engine) Topics(ctx context.Context) ([]string, error) { return e.source.Topics(ctx) }

// Topic finds a topic. It returns the same value for as long as the topic lives.
func (e *Engine) Topic(ctx context.Context, name string) (*Topic, error) {
	if checkName("topic", name) != nil {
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
		topic = &Topic{engine: e, source: found}
		topic.roundRobin.Store(rand.Uint64() >> 1)
		e.topics[name] = topic
	}
	return topic, nil
}

// CreateTopic makes a topic with the default number of partitions.
func (e *Engine) CreateTopic(ctx context.Context, name string, access Access) error {
	if err := errors.Join(e.checkWritable(), checkName("topic", name)); err != nil {
		return err
	}
	if settings.IsInternalTopic(name) {
		return fault.Invalid.Errorf("the name %s is Kafka's own", name).Remedy("choose another")
	}
	if strings.ContainsAny(name, "._") {
		if err := e.checkCollision(ctx, name); err != nil {
			return err
		}
	}
	return e.source.CreateTopic(ctx, name, access)
}

// checkCollision keeps Kafka's rule that no two names differ only in "." and "_",
// so that any topic can later move to a broker.
func (e *Engine) checkCollision(ctx context.Context, name string) error {
	others, err := e.lookalikes(ctx, name)
	if err != nil {
		return err
	}
	folded := strings.ReplaceAll(name, ".", "_")
	for _, other := range others {
		if other != name && strings.ReplaceAll(other, ".", "_") == folded {
			return fault.Invalid.Errorf("the topic name %q differs from %q only in '.' and '_'", name, other).
				Remedy("choose another name")
		}
	}
	return nil
}

// lookalikes returns topics that include all whose names may collide with one. In a folder it tries
// each spelling, unless there are too many, since a listing for each new topic would cost their square.
func (e *Engine) lookalikes(ctx context.Context, name string) ([]string, error) {
	const mostSeparators = 8
	if e.source.Traits().Folder == "" || strings.Count(name, ".")+strings.Count(name, "_") > mostSeparators {
		return e.source.Topics(ctx)
	}
	spellings := []string{strings.ReplaceAll(name, ".", "_")}
	for at, char := range spellings[0] {
		if char == '_' {
			for _, s := range spellings {
				spellings = append(spellings, s[:at]+"."+s[at+1:])
			}
		}
	}
	return slices.DeleteFunc(spellings, func(s string) bool {
		_, err := e.source.Topic(ctx, s)
		return err != nil && !errors.Is(err, fault.Damaged)
	}), nil
}

// Close makes all that was written durable, and releases the source.
func (e *Engine) Close() error { return e.source.Close() }

func (e *Engine) checkWritable() error {
	if e.source.Traits().ReadOnly {
		return fault.ReadOnly.Errorf("the source is read-only")
	}
	return nil
}

// checkName applies Kafka's rules for a topic's name. They also keep a name from
// reaching outside the data folder.
func checkName(what, name string) error {
	const maxLength = 249
	illegal := func(r rune) bool {
		legal := r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || strings.ContainsRune("._-", r)
		return !legal
	}
	if name == "" || name == "." || name == ".." || len(name) > maxLength || strings.ContainsFunc(name, illegal) {
		return fault.Invalid.Errorf("%q cannot name a %s", name, what).
			Remedy("use 1 to %d of a-z, A-Z, 0-9, '.', '_' and '-'", maxLength)
	}
	return nil
}
