package local

import (
	"cmp"
	"context"
	"strconv"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

const replicationKey = "replication.factor"

func (t *topic) Config(context.Context) ([]settings.Entry, error) {
	if err := cmp.Or(t.store.refresh(), t.alive()); err != nil {
		return nil, err
	}
	return t.state.Load().meta.entries(t.store.settings), nil
}

func (m *metadata) entries(mount *settings.Mount) []settings.Entry {
	return append([]settings.Entry{
		{Key: "partitions", Value: strconv.Itoa(m.Partitions), Set: true},
		{Key: replicationKey, Value: "1"},
	}, mount.TopicEntries(m.Config)...)
}

func (t *topic) Configure(_ context.Context, key, value string) error {
	if key == replicationKey {
		if value != "" && value != "1" {
			return fault.Invalid.Errorf("%s can only be 1 in a data folder", replicationKey).
				Remedy("for replicas, mount a Kafka cluster")
		}
		return t.alive()
	}
	err := t.change(func(meta *metadata) (err error) {
		if value == "" && settings.IsTopicKey(key) {
			delete(meta.Config, key)
			return nil
		}
		meta.Config[key], err = settings.Normalize(key, value)
		return err
	})
	if err == nil && (key == "retention.ms" || key == "retention.bytes") {
		t.expireIfNearlyFull()
	}
	return err
}

func (s *Store) Reconfigure(_ context.Context, name string, validateOnly bool, alter func(config map[string]string) error) error {
	t, err := s.find(name)
	if err != nil {
		return err
	}
	if validateOnly {
		config := t.state.Load().meta.clone().Config
		if err = alter(config); err == nil {
			_, err = s.settings.Topic(config)
		}
		return err
	}
	if err = t.change(func(meta *metadata) error { return alter(meta.Config) }); err == nil {
		t.expireIfNearlyFull()
	}
	return err
}

// expireIfNearlyFull applies a new retention at once, since on such a disk the user has lowered it to free room.
func (t *topic) expireIfNearlyFull() {
	if t.store.nearlyFull() {
		t.store.maintain(t.parts(), (*part).expireNow)
	}
}
