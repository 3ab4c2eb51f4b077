// Package viewfile has the files that show records: log, follow, pending, and those in offset/, time/, history/ and parts/.
// It finds the offsets that a name means, and package view renders them.
package viewfile

import (
	"context"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/format/schema"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/view"
)

// buffers bounds what readers keep only to save reading it again. It is not a tree's own,
// since a command that reads without a mount may make any number of trees.
var buffers = view.NewBuffers(128 << 20)

// Files is what the views of one tree share.
type Files struct {
	decoded    func(topic string) format.Format
	exactSizes bool
	spareCores view.Cores
}

// New takes the registry for .decoded, and whether stat is to measure what it would otherwise estimate.
func New(registry *schema.Registry, exactSizes bool) *Files {
	return &Files{decoded: format.NewDecoded(registry), exactSizes: exactSizes}
}

// Lookup finds log or follow in the folder of a topic or a partition. It returns no node for any other name.
func (all *Files) Lookup(folder *node.Base, name string) (vfs.Node, error) {
	switch parsed := parseViewName(name); {
	case parsed.stem == "log" && !parsed.follow:
		file, err := all.newFile(folder, name, parsed, selection{from: atOffset(0)})
		return logFile{file}, err
	case parsed.stem == "log":
		return all.newFile(folder, name, parsed, selection{from: atOffset(0)})
	case parsed.stem == "follow" && !parsed.follow:
		parsed.follow = true
		return all.newFile(folder, name, parsed, selection{from: atEnd})
	}
	return nil, nil
}

// LookupPending finds pending in a group's folder.
func (all *Files) LookupPending(folder *node.Base, name string) (vfs.Node, error) {
	if parsed := parseViewName(name); parsed.stem == "pending" {
		return all.newFile(folder, name, parsed, selection{})
	}
	return nil, node.ErrAbsent()
}

// logFile is the view of all that is retained, whose growth can be watched.
type logFile struct{ *viewFile }

func (l logFile) Watch(wake chan<- struct{}) vfs.Watcher { return l.WatchPartitions(wake) }
func (l logFile) Closed() bool                           { return false }

// viewFile is some records in a format.
type viewFile struct {
	node.Base
	files   *Files
	records selection
	topics  []view.Topic
}

func (all *Files) newFile(folder *node.Base, name string, parsed viewName, records selection) (*viewFile, error) {
	switch {
	case parsed.format == format.Raw && !records.single:
		return nil, fault.NotFound.Errorf(".raw has nothing to part records, so it reads only one").
			Remedy("read offset/N.raw in a partition, or use .jsonl")
	case parsed.follow && records.to != nil:
		return nil, fault.NotFound.Errorf("a view with an end cannot be followed").Remedy("leave out the end, or .follow")
	}
	flags := vfs.Flags{Follows: parsed.follow, Remote: parsed.format == format.Decoded || folder.Env.Traits.Remote}
	file := &viewFile{Base: folder.Child(name, node.ReadMask, flags), files: all, records: records}
	for _, topic := range folder.Topics() {
		file.topics = append(file.topics, view.Topic{Topic: topic, Format: all.formatOf(parsed.format, topic.Info().Name, folder.Merged() != nil)})
	}
	return file, nil
}

// formatOf returns what a suffix means for one topic's records.
func (all *Files) formatOf(form format.Format, topic string, isMerged bool) format.Format {
	switch form {
	case format.Decoded:
		form = all.decoded(topic)
	case format.Long:
		form = format.NewLong(topic)
	}
	if isMerged {
		return format.NamingTopic(form, topic)
	}
	return form
}

// limits bounds what a user's reader keeps between its reads.
func (v *viewFile) limits(user uint32) view.Limits {
	return view.Limits{Buffers: buffers, Account: v.Env.ReadersAccount(user)}
}

// sized is the content of any view that does not follow.
type sized interface {
	shows(context.Context, view.Spec) bool
}

func (v *viewFile) Load(ctx context.Context, previous vfs.Content) (vfs.Content, error) {
	if v.Flags().Follows {
		if previous != nil {
			return previous, nil
		}
		return &blocking{v}, nil
	}
	spec, err := v.resolve(ctx)
	if err != nil {
		return nil, err
	}
	if old, ok := previous.(sized); ok && old.shows(ctx, spec) {
		return previous, nil
	}
	return v.newContent(ctx, spec, nil)
}

// unresolved is the view's Spec without its parts, which saved state supplies.
func (v *viewFile) unresolved() view.Spec { return view.Spec{Topics: v.topics, Key: v.records.key} }

// Restore finds nothing saved for a view that was only being streamed: each of its handles has saved its own place.
func (v *viewFile) Restore(ctx context.Context, record *savestate.Record) (vfs.Content, error) {
	if fields, _ := record.Load(); fields == nil || v.Flags().Follows {
		return v.Load(ctx, nil)
	}
	text, err := view.Restore(ctx, v.unresolved(), record)
	if err != nil {
		return nil, err
	}
	return v.newContent(ctx, text.Spec(), text)
}
