package broker

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"topicfs/internal/base/settings"
)

// Config lists only what the disk says. Whatever else a topic inherits stands in the
// broker's properties file, so Kafka's defaults would be a guess.
func (t *topic) Config(ctx context.Context) ([]settings.Entry, error) {
	root, err := t.source.describedRoot(ctx)
	if err == nil {
		err = t.follow(root)
	}
	if err != nil {
		return nil, err
	}
	state := t.state.Load()
	d := state.description
	entries := []settings.Entry{{Key: "partitions", Value: strconv.Itoa(state.info.Partitions), Set: d.replicas != nil}}
	if replicas := d.replicas[0]; replicas != nil {
		entries = append(entries, settings.Entry{Key: "replication.factor", Value: strconv.Itoa(len(replicas)), Set: true})
	}
	values := d.inherited()
	maps.Copy(values, d.overrides)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		_, own := d.overrides[key]
		entries = append(entries, settings.Entry{Key: key, Value: values[key], Set: own})
	}
	return entries, nil
}

// inherited returns the brokers' run-time defaults, under the names that a topic has for them.
func (d description) inherited() map[string]string {
	values := map[string]string{}
	for _, config := range d.brokerConfigs {
		for _, key := range slices.Sorted(maps.Keys(config)) {
			parsed, _, err := settings.ParseForFolder(nil, []string{key + "=" + config[key]})
			if err != nil {
				continue // most of a broker's keys are no topic's default
			}
			for _, entry := range parsed.Entries() {
				if entry.Set && settings.IsTopicKey(entry.Key) {
					values[entry.Key] = entry.Value
				}
			}
		}
	}
	return values
}

// settingsOf takes the cleanup policy, which alone matters to a reader.
func (s *Source) settingsOf(d description) *settings.Topic {
	const key = "cleanup.policy"
	policy, known := d.overrides[key]
	if !known {
		policy, known = d.inherited()[key]
	}
	if known {
		if own, err := s.opts.Settings.Topic(map[string]string{key: policy}); err == nil {
			return own
		}
	}
	return s.defaults
}
