package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/internal/source"
)

// topic implements source.Topic.
type topic struct {
	source *Source
	name   string
	id     [16]byte // zero on brokers before Kafka 2.8

	amending   sync.Mutex
	state      atomic.Pointer[topicState]
	refreshing atomic.Bool
}

// topicState is what the brokers last said of a topic. Once shared it never changes.
type topicState struct {
	info       source.Info
	partitions []*partition
	// tiered says that the brokers may keep only the end of each log, and the rest in remote storage.
	tiered                 bool
	metadataAt, configured time.Time
}

func newTopic(s *Source, m *kmsg.MetadataResponseTopic) *topic {
	t := &topic{source: s, name: *m.Topic, id: m.TopicID}
	defaults, _ := s.opts.Settings.Topic(nil) // settings.Parse has checked them
	info := source.Info{Name: t.name, ID: t.id, Access: s.access, Created: time.Now(), Settings: defaults}
	if info.ID == [16]byte{} {
		_, _ = rand.Read(info.ID[:]) // it never fails
	}
	t.state.Store(&topicState{info: info})
	t.update(m)
	return t
}

func (t *topic) amend(edit func(*topicState)) {
	t.amending.Lock()
	defer t.amending.Unlock()
	state := *t.state.Load()
	edit(&state)
	t.state.Store(&state)
}

func (t *topic) update(m *kmsg.MetadataResponseTopic) {
	grew := false
	t.amend(func(state *topicState) {
		grew = len(m.Partitions) > len(state.partitions)
		for number := len(state.partitions); number < len(m.Partitions); number++ {
			state.partitions = append(slices.Clip(state.partitions), newPartition(t, number))
		}
		for _, placed := range m.Partitions {
			if placed.Partition >= 0 && int(placed.Partition) < len(state.partitions) {
				state.partitions[placed.Partition].placement.Store(&placement{
					source.Replication{Leader: placed.Leader, Replicas: placed.Replicas, ISR: placed.ISR}, placed.LeaderEpoch,
				})
			}
		}
		state.info.Partitions, state.metadataAt = len(state.partitions), time.Now()
	})
	if grew {
		t.wakeAll()
	}
}

func (t *topic) isFresh() bool {
	state := t.state.Load()
	return time.Since(state.metadataAt) < freshFor && time.Since(state.configured) < freshFor
}

// Info starts a refresh in the background if one is due. So a topic that is in use shows
// what other clients have changed, and an unused topic causes no requests.
func (t *topic) Info() source.Info {
	if !t.isFresh() && t.alive() == nil && t.refreshing.CompareAndSwap(false, true) {
		t.source.spawn(func(ctx context.Context) {
			defer t.refreshing.Store(false)
			if _, err := t.source.topic(ctx, t.name); err != nil {
				retry.Sleep(ctx, freshFor) // this paces the tries; a caller who needs the cluster gets the error itself
			}
		})
	}
	return t.state.Load().info
}

// confirm makes sure that the topic still exists, by metadata that has arrived since the given time.
func (t *topic) confirm(ctx context.Context, since time.Time) error {
	if err := t.alive(); err != nil || t.state.Load().metadataAt.After(since) {
		return err
	}
	err := t.source.call(ctx, "look up the topic "+t.name, func(ctx context.Context) error { return t.source.refresh(ctx, t.name) })
	return cmp.Or(err, t.alive())
}

// call and change are those of Source, for a request about this topic.
func (t *topic) call(ctx context.Context, what string, try func(context.Context) error) error {
	return t.source.call(ctx, what, t.guarded(try))
}

func (t *topic) change(ctx context.Context, what string, try func(context.Context) error) error {
	return t.source.change(ctx, what, t.guarded(try))
}

// guarded makes each try fail once the topic is gone, and look for new leaders after an error.
func (t *topic) guarded(try func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := t.alive(); err != nil {
			return err
		}
		err := try(ctx)
		if err != nil && retriable(err) && ctx.Err() == nil {
			t.source.anyBroker.moveOn()
			if refreshErr := t.source.refresh(ctx, t.name); refreshErr != nil && !retriable(refreshErr) {
				return refreshErr
			}
		}
		return err
	}
}

func (t *topic) alive() error {
	switch {
	case t.source.lifetime.Err() != nil:
		return errClosed()
	case t.state.Load().info.Deleted:
		return fault.TopicDeleted(t.name)
	}
	return nil
}

func (t *topic) wakeAll() {
	for _, p := range t.state.Load().partitions {
		p.wake()
	}
}

func (t *topic) LastAppend() time.Time { return source.LastAppendOf(t) }

func (t *topic) Partition(number int) source.Partition { return t.partition(number) }

func (t *topic) partition(number int) *partition { return t.state.Load().partitions[number] }

func (t *topic) SetAccess(_ context.Context, access source.Access) error {
	if access == t.source.access {
		return t.alive()
	}
	return fault.NotPermitted.Errorf("a cluster has nowhere to keep a topic's owner, group or mode").
		Remedy("use the cluster's ACLs, and give each user a mount with their own credentials")
}
