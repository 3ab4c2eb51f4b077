package tree

import (
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/format/schema"
)

// newDecoded returns .decoded with the registry that the settings name, if any.
func newDecoded(opts Options) func(topic string) format.Format {
	if opts.Settings == nil {
		return format.NewDecoded(new(schema.Registry))
	}
	registry, warnings := schema.NewRegistry(opts.Settings.Client)
	for _, warning := range warnings {
		opts.Log.Warn(warning)
	}
	return format.NewDecoded(registry)
}

// renderer returns what renders the format that a file's name has picked.
func (b *baseNode) renderer(named format.Format) format.Format {
	if named == format.Decoded {
		return b.tree.decoded(b.topic.Info().Name)
	}
	return named
}
