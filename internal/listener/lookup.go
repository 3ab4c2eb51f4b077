package listener

import (
	"context"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/groups/coordinator"
	"topicfs/internal/source"
)

// topic finds a topic with which the client may do something. ACLs refuse it by its name, and so do not tell whether it exists.
func (c *conn) topic(ctx context.Context, name string, act action) (*engine.Topic, error) {
	topic, err := c.server.engine.Topic(ctx, name)
	if denied := c.authorize(ctx, act, resource{name: name, topic: topic}); denied != nil {
		return nil, denied
	}
	return topic, err
}

// visibleTopics leaves out the topics that are damaged, and those with which the client may not do something.
func (c *conn) visibleTopics(ctx context.Context, act action) (topics []*engine.Topic) {
	names, _ := c.server.engine.Topics(ctx) // a data folder's writer lists them from memory
	for _, name := range names {
		if topic, err := c.topic(ctx, name, act); err == nil {
			topics = append(topics, topic)
		}
	}
	return topics
}

// topicRef is how a request names a topic.
type topicRef struct {
	name string
	id   [16]byte
}

// topicsByID returns a lookup for one request, which lists the topics only if it is used.
func (c *conn) topicsByID(ctx context.Context) func(id [16]byte) (*engine.Topic, error) {
	var topics map[[16]byte]*engine.Topic
	return func(id [16]byte) (*engine.Topic, error) {
		if topics == nil {
			topics = map[[16]byte]*engine.Topic{}
			for _, topic := range c.visibleTopics(ctx, toDescribe) {
				topics[topic.Info().ID] = topic
			}
		}
		if topic := topics[id]; topic != nil {
			return topic, nil
		}
		return nil, withCode(kerr.UnknownTopicID, fault.NotFound.Errorf("no topic has the id %x", id))
	}
}

// partitions is a topic in a request that is answered by partition. If the client cannot have it, each partition gets err.
type partitions struct {
	*engine.Topic
	err         error
	leaderEpoch int32
}

func (c *conn) partitionsOf(ctx context.Context, name string, act action) partitions {
	topic, err := c.topic(ctx, name, act)
	return partitions{topic, err, c.server.leaderEpoch}
}

// noEpoch is what a client sends if it knows no leader epoch.
const noEpoch = -1

// log finds a partition, and checks the leader epoch that the client knows.
func (t partitions) log(number, epoch int32) (source.StorePartition, error) {
	if t.err != nil {
		return nil, t.err
	}
	partition, err := t.Partition(int(number))
	switch {
	case err != nil:
		return nil, err
	case epoch > t.leaderEpoch:
		return nil, withCode(kerr.UnknownLeaderEpoch, fault.Invalid.
			Errorf("the client knows leader epoch %d, from another cluster or a newer copy of this folder", epoch).Remedy("restart it"))
	case epoch < t.leaderEpoch && epoch != noEpoch:
		// This is what makes a consumer ask whether the log still has what it read.
		return nil, withCode(kerr.FencedLeaderEpoch, fault.Stale.Errorf("the leader epoch has risen from %d to %d", epoch, t.leaderEpoch))
	}
	return partition.(source.StorePartition), nil
}

// group is a consumer group with its members, if any, and the topics that decide who may use it.
type group struct {
	coordinator.Description
	committed []string // the topics in which it has offsets
	joining   []string // the topics that a request subscribes to
}

func (g group) exists() bool { return g.Listed || g.committed != nil }

func (g group) asResource() resource { return resource{name: g.Group, group: &g} }

func (c *conn) authorizeJoin(ctx context.Context, name string, topics []string) error {
	g := c.group(ctx, name)
	g.joining = topics
	return c.authorize(ctx, toJoin, g.asResource())
}

func (c *conn) group(ctx context.Context, name string) group {
	return group{Description: c.server.coordinator.Describe(name), committed: c.committedTopics(ctx, []string{name})[name]}
}

// committedTopics returns the topics of the named groups, or of all if names is nil. It logs and
// passes over offsets that cannot be read, so that one topic's damage shuts out no other's consumers.
func (c *conn) committedTopics(ctx context.Context, names []string) map[string][]string {
	commits, err := c.server.groups.Commits(ctx, names)
	if err != nil {
		c.server.report(groupPath(""), err)
	}
	topics := map[string][]string{}
	for _, commit := range commits { // which are sorted
		if known := topics[commit.Group]; len(known) == 0 || known[len(known)-1] != commit.Topic {
			topics[commit.Group] = append(known, commit.Topic)
		}
	}
	return topics
}

// distinct drops repeats, each of which would cost a whole answer.
func distinct(names []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(names, func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

// eachOnce yields the first item for each key, with an error if there are more. Like Kafka,
// we make neither change when a request asks for two changes to one thing.
func eachOnce[T any, K comparable](items []T, keyOf func(T) K) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		counts := map[K]int{}
		for _, item := range items {
			counts[keyOf(item)]++
		}
		for _, item := range items {
			var err error
			count := counts[keyOf(item)]
			delete(counts, keyOf(item))
			if count > 1 {
				err = errInvalid(kerr.InvalidRequest, "the request names it %d times", count)
			}
			if count > 0 && !yield(item, err) {
				return
			}
		}
	}
}

func valueOf(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
