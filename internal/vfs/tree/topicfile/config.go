// Package topicfile has the files that describe and steer a topic or a partition: config, ctl and status.
package topicfile

import (
	"context"
	"strconv"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
	"topicfs/internal/vfs/tree/node"
)

const replicationKey = "replication.factor"

// Config returns a topic's config.
func Config(folder *node.Base) vfs.File {
	f := &node.Generated{Base: folder.Child("config", node.ReadWriteMask, vfs.Flags{})}
	f.Render = func(ctx context.Context) ([]byte, error) { return renderConfig(ctx, f.Topic()) }
	f.Sink = func(context.Context, vfs.OpenMode) (ingest.LineSink, error) { return &configSink{file: &f.Base}, nil }
	f.OwnPermissions("config")
	return f
}

func renderConfig(ctx context.Context, topic *engine.Topic) ([]byte, error) {
	entries, err := topic.Config(ctx)
	for i, entry := range entries {
		if entry.Set && entry.Value == "" { // as a broker's folder has it
			entries[i].Value = settings.EmptyList
		}
	}
	return settings.Render(entries), err
}

// configSink takes the lines of one descriptor of config.
type configSink struct {
	file *node.Base
	// saved says that the lines are taken for a saved copy of a config, which starts with partitions.
	saved bool
	// listsReplicas says that replication.factor has followed, as it does in a saved copy.
	listsReplicas bool
}

func (c *configSink) Line(ctx context.Context, line []byte) error {
	key, value, ok, err := settings.ParseLine(string(line))
	if !ok {
		return err
	}
	switch {
	case key == "partitions":
		c.saved = true
	case key == replicationKey && c.saved:
		c.listsReplicas = true
		if keep, err := c.keepsReplicas(ctx, value); keep || err != nil {
			return err
		}
	case key == "cleanup.policy" && value == "" && c.listsReplicas:
		// In a saved copy an inherited setting is a comment, so no value here means an empty policy, not a reset.
		value = settings.EmptyList
	}
	return c.file.Topic().Configure(ctx, key, value)
}

// keepsReplicas reports whether the topic has this many already. A copy of another topic's
// config is written for its settings, and must not take replicas away in passing.
func (c *configSink) keepsReplicas(ctx context.Context, value string) (bool, error) {
	wanted, notANumber := strconv.Atoi(value)
	entries, err := c.file.Topic().Config(ctx)
	for _, entry := range entries {
		has, _ := strconv.Atoi(entry.Value) // a source lists this key as a number
		if entry.Key != replicationKey || notANumber != nil || wanted < 1 || wanted > has {
			continue
		}
		if wanted < has {
			c.file.Env.Report(c.file.Path(), fault.Invalid.Errorf(
				"kept %d replicas, since %s=%d came in a saved config", has, replicationKey, wanted).
				Remedy("to lower them, write that line alone"))
		}
		return true, nil
	}
	return false, err
}

// Check also refuses a bad value of a setting that every kind of source has.
func (c *configSink) Check(_ context.Context, line []byte) error {
	key, value, ok, err := settings.ParseLine(string(line))
	if ok && value != "" && settings.IsTopicKey(key) {
		_, err = settings.Normalize(key, value)
	}
	return err
}

func (c *configSink) Flush(context.Context) error { return nil }
