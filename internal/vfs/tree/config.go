package tree

import (
	"context"
	"strconv"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
)

const replicationKey = "replication.factor"

func (b *baseNode) renderConfig(ctx context.Context) ([]byte, error) {
	entries, err := b.topic.Config(ctx)
	for i, entry := range entries {
		if entry.Set && entry.Value == "" { // as a broker's folder has it
			entries[i].Value = settings.EmptyList
		}
	}
	return settings.Render(entries), err
}

func (b *baseNode) newConfig(context.Context, vfs.OpenMode) (ingest.LineSink, error) {
	return &configSink{node: b}, nil
}

// configSink takes the lines of one descriptor of config.
type configSink struct {
	node *baseNode
	// saved says that the lines are taken for a saved copy of a config, which starts with partitions.
	saved bool
	// listsReplicas says that it goes on as one does.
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
		// A listing has a comment for what is inherited, so this is an empty policy as earlier versions listed it.
		value = settings.EmptyList
	}
	return c.node.topic.Configure(ctx, key, value)
}

// keepsReplicas reports whether the topic has this many already. A copy of another topic's
// config is written for its settings, and must not take replicas away in passing.
func (c *configSink) keepsReplicas(ctx context.Context, value string) (bool, error) {
	wanted, notANumber := strconv.Atoi(value)
	entries, err := c.node.topic.Config(ctx)
	for _, entry := range entries {
		has, _ := strconv.Atoi(entry.Value) // a source lists this key as a number
		if entry.Key != replicationKey || notANumber != nil || wanted < 1 || wanted > has {
			continue
		}
		if wanted < has {
			c.node.tree.Report(vfs.Join(c.node.path, "config"), fault.Invalid.Errorf(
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
