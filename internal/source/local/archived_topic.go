package local

import (
	"strings"

	"topicfs/internal/archive"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/partition"
)

// ArchivedTopic is a topic's metadata as an archive's image has it.
type ArchivedTopic struct {
	name string
	meta metadata
}

// ArchivedTopicName reports whether one of an image's files is a topic's metadata.
func ArchivedTopicName(path string) (name string, isTopic bool) {
	name, isTopic = strings.CutSuffix(path, liveSuffix)
	return name, isTopic && source.CheckTopicName(name) == nil
}

// DecodeArchivedTopic takes the content of such a file.
func DecodeArchivedTopic(name, payload string) (ArchivedTopic, error) {
	meta, err := decodeMetadata([]byte(payload), "the archive's "+name+liveSuffix)
	return ArchivedTopic{name, meta}, err
}

// Info has the settings that the topic would have in a mount with these.
func (t *ArchivedTopic) Info(mount *settings.Mount) (info source.Info, err error) {
	info = t.meta.info(t.name)
	info.Settings, err = mount.Topic(t.meta.Config)
	return info, err
}

// Config is source.Topic.Config.
func (t *ArchivedTopic) Config(mount *settings.Mount) []settings.Entry { return t.meta.entries(mount) }

// Permissions is source.OwnedTopic.Permissions.
func (t *ArchivedTopic) Permissions(path string) source.Permissions { return t.meta.Permissions[path] }

// LogID names one of its partitions in the image.
func (t *ArchivedTopic) LogID(number int) archive.LogID {
	return archive.NewLogID(partition.FolderName(t.name, number), t.meta.ID)
}
