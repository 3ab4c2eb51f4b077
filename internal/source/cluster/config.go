package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

const (
	replicationKey = "replication.factor"
	compressionKey = "compression.type"
)

// askConfig returns the topic's settings as a broker has them, sorted.
func (t *topic) askConfig(ctx context.Context, broker kmsg.Requestor) (entries []settings.Entry, err error) {
	req := &kmsg.DescribeConfigsRequest{
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name}},
	}
	resp, err := ask(ctx, broker, req)
	r, err := sole(resp.Resources, err)
	for _, c := range r.Configs {
		if c.Value != nil {
			entry := settings.Entry{Key: c.Name, Value: *c.Value, Set: c.Source == kmsg.ConfigSourceDynamicTopicConfig}
			if entry.Value == "" && (entry.Set || entry.Key == "cleanup.policy") {
				entry.Value = settings.EmptyList
			}
			entries = append(entries, entry)
		}
	}
	entries = append(entries, t.source.writerSettings()...)
	slices.SortFunc(entries, func(a, b settings.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, cmp.Or(err, brokerError(r.ErrorCode, r.ErrorMessage))
}

// writerSettings returns the topic settings that Kafka does not have, and that the whole mount therefore shares.
func (s *Source) writerSettings() []settings.Entry {
	return slices.DeleteFunc(s.opts.Settings.TopicEntries(nil), func(e settings.Entry) bool { return !settings.IsWriterKey(e.Key) || e.Key == "archive.sync" })
}

// loadConfig asks once, and applies the answer. A user may have the right to read and
// write a topic but not its settings; it then returns none, and the broker does the checking.
func (t *topic) loadConfig(ctx context.Context) ([]settings.Entry, error) {
	asked := time.Now()
	entries, err := t.askConfig(ctx, t.source.anyBroker)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		entries = nil
	} else if err != nil {
		return nil, err
	}
	effective := effectiveSettings(t.source.opts.Settings, entries)
	tiered := slices.ContainsFunc(entries, func(e settings.Entry) bool { return e.Key == "remote.storage.enable" && e.Value == "true" })
	t.amend(func(state *topicState) {
		if asked.After(state.configured) { // a slow answer does not undo a later one
			state.info.Settings, state.info.UnknownSettings, state.tiered, state.configured = effective, entries == nil, tiered, asked
		}
	})
	return entries, nil
}

// effectiveSettings reads what the engine needs to check and encode records.
func effectiveSettings(mount *settings.Mount, entries []settings.Entry) *settings.Topic {
	// Brokers before Kafka 3.6 have no such limit.
	known := map[string]string{"message.timestamp.after.max.ms": strconv.FormatInt(math.MaxInt64, 10)}
	if entries == nil {
		maps.Copy(known, lenientSettings(mount))
	}
	for _, entry := range entries {
		_, err := settings.Normalize(entry.Key, entry.Value)
		switch {
		case entry.Key == compressionKey && entry.Value == "producer": // so the mount's choice holds
		case strings.HasSuffix(entry.Key, "compaction.lag.ms"), entry.Key == "remote.storage.enable":
			// Only the broker acts on these, and it allows values that a data folder refuses.
		case err == nil:
			known[entry.Key] = entry.Value
		}
	}
	effective, _ := mount.Topic(known) // each value was checked
	return effective
}

// lenientSettings stand in for those that may not be read. They refuse nothing that the broker might take.
func lenientSettings(mount *settings.Mount) map[string]string {
	lenient := map[string]string{
		"cleanup.policy": "delete", "retention.ms": "-1", "message.timestamp.type": "CreateTime",
		"message.timestamp.before.max.ms": strconv.FormatInt(math.MaxInt64, 10),
		"delete.retention.ms":             "1m", // after which keys/ no longer counts on having seen every tombstone
	}
	// A limit that the mount was given holds, since oversize.line.policy=truncate needs one.
	if !slices.ContainsFunc(mount.Entries(), func(e settings.Entry) bool { return e.Key == "max.message.bytes" && e.Set }) {
		lenient["max.message.bytes"] = "100MiB"
	}
	return lenient
}

func (t *topic) readConfig(ctx context.Context) (entries []settings.Entry, err error) {
	err = t.call(ctx, "read the settings of "+t.name, func(ctx context.Context) (err error) {
		if entries, err = t.loadConfig(ctx); err == nil && entries == nil {
			return lacking(kerr.TopicAuthorizationFailed, "DescribeConfigs", t.name)
		}
		return err
	})
	return entries, err
}

func (t *topic) Config(ctx context.Context) ([]settings.Entry, error) {
	if err := t.confirm(ctx, time.Now()); err != nil {
		return nil, err
	}
	entries, err := t.readConfig(ctx)
	if err != nil {
		return nil, err
	}
	// A partition that is being moved lists both its old and its new replicas, so the smallest count is taken.
	replicas := math.MaxInt
	for _, p := range t.state.Load().partitions {
		replicas = min(replicas, len(p.placement.Load().Replicas))
	}
	return append([]settings.Entry{
		{Key: "partitions", Value: strconv.Itoa(t.state.Load().info.Partitions), Set: true},
		{Key: replicationKey, Value: strconv.Itoa(replicas), Set: true},
	}, entries...), nil
}

func (t *topic) Configure(ctx context.Context, key, value string) error {
	if key == replicationKey {
		return t.replicate(ctx, value)
	}
	entries, err := t.readConfig(ctx)
	if errors.Is(err, fault.Denied) { // the right to alter them would include the right to read them
		return t.source.refusal("set "+key+" on "+t.name, lacking(kerr.TopicAuthorizationFailed, "AlterConfigs", t.name))
	} else if err != nil {
		return err
	}
	// What the broker has is not checked again, since it may allow values that we refuse.
	if slices.Contains(entries, settings.Entry{Key: key, Value: value, Set: true}) {
		return nil
	}
	if value, err = normalize(entries, key, value); err != nil {
		return err
	}
	if key == "archive.sync" {
		return fault.Invalid.Errorf("only a data folder can have an archive").Remedy("on a cluster, acks and min.insync.replicas say when a write is safe")
	}
	if settings.IsWriterKey(key) {
		if value == "" || slices.Contains(t.source.writerSettings(), settings.Entry{Key: key, Value: value}) {
			return t.alive()
		}
		return fault.Invalid.Errorf("a cluster has nowhere to keep a topic's %s", key).Remedy("mount with -X %s=%s", key, value)
	}
	edit := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value}
	switch value {
	case "":
		edit.Op, edit.Value = kmsg.IncrementalAlterConfigOpDelete, nil
	case settings.EmptyList:
		edit.Value = new("")
	}
	err = t.change(ctx, "set "+key+" on "+t.name, func(ctx context.Context) error {
		req := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{edit},
		}}}
		resp, err := ask(ctx, t.source.client, req)
		r, err := sole(resp.Resources, err)
		return cmp.Or(err, lacking(brokerError(r.ErrorCode, r.ErrorMessage), "AlterConfigs", t.name))
	})
	if err != nil {
		return err
	}
	t.source.awaitBrokers(ctx, func(ctx context.Context, broker kmsg.Requestor) (bool, error) {
		entries, err := t.askConfig(ctx, broker)
		i := slices.IndexFunc(entries, func(e settings.Entry) bool { return e.Key == key && e.Set })
		return value == "" && i < 0 || i >= 0 && sameValue(entries[i].Value, value), err
	})
	_, _ = t.readConfig(context.WithoutCancel(ctx)) // if it fails, the next lookup reads them
	return nil
}

// sameValue allows for the broker's own way of writing a number or a list.
func sameValue(stored, given string) bool {
	a, errA := strconv.ParseFloat(stored, 32)
	b, errB := strconv.ParseFloat(given, 32)
	if errA == nil && errB == nil && strings.Contains(stored, ".") {
		return a == b
	}
	return strings.EqualFold(strings.ReplaceAll(stored, " ", ""), strings.ReplaceAll(given, " ", ""))
}

// normalize also takes the settings that only this broker has, as a newer Kafka or a vendor's may.
func normalize(entries []settings.Entry, key, value string) (string, error) {
	if settings.IsTopicKey(key) {
		if value == "" {
			return "", nil
		}
		return settings.Normalize(key, value)
	}
	if !slices.ContainsFunc(entries, func(e settings.Entry) bool { return e.Key == key }) {
		return settings.Normalize(key, value)
	}
	for suffix, parse := range map[string]func(string) (int64, error){".ms": settings.ParseMillis, ".bytes": settings.ParseBytes} {
		if n, err := parse(value); err == nil && strings.HasSuffix(key, suffix) {
			return strconv.FormatInt(n, 10), nil
		}
	}
	return value, nil
}
