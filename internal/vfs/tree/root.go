package tree

import (
	"cmp"
	"context"
	"slices"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// root holds the topics.
type root struct{ baseNode }

func (r *root) Lookup(ctx context.Context, name string) (vfs.Node, error) {
	at := r.child(name, folderMask, vfs.Flags{Cacheable: !r.tree.opts.SharedEngine})
	if name == selfName {
		return &selfFolder{fixedFolder{at}}, nil
	}
	topic, err := r.tree.engine.Topic(ctx, name)
	if err != nil {
		return nil, err
	}
	id := topic.Info().ID
	at.topic, at.inode = topic, vfs.ChildInode(at.inode, string(id[:]))
	return &topicFolder{fixedFolder{at}}, nil
}

func (r *root) List(ctx context.Context) ([]vfs.Entry, error) {
	names, err := r.tree.engine.Topics(ctx)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == selfName })
	return append(folders(selfName), folders(others...)...), nil
}

func (r *root) Mkdir(ctx context.Context, name string, access engine.Access) error {
	return r.tree.engine.CreateTopic(ctx, name, access)
}

// Rmdir keeps a topic that holds records, since many programs remove any folder that lets them.
func (r *root) Rmdir(ctx context.Context, name string, user uint32) error {
	if name == selfName {
		return errFixed("removed")
	}
	topic, err := r.tree.engine.Topic(ctx, name)
	if err != nil {
		return err
	}
	return topic.DeleterFor(user).DeleteIfEmpty(ctx)
}

// Sync covers every topic, as one who syncs the mount point expects.
func (r *root) Sync(ctx context.Context) error {
	names, err := r.tree.engine.Topics(ctx)
	for _, name := range names {
		if topic, lookupErr := r.Lookup(ctx, name); lookupErr == nil {
			err = cmp.Or(err, topic.Sync(ctx))
		}
	}
	return err
}

// fixedFolder is a folder in which no folder can be made or removed.
type fixedFolder struct{ baseNode }

func (f *fixedFolder) Mkdir(context.Context, string, engine.Access) error { return errFixed("made") }
func (f *fixedFolder) Rmdir(context.Context, string, uint32) error        { return errFixed("removed") }

func errFixed(done string) error {
	return fault.NotPermitted.Errorf("this folder cannot be %s", done).
		Remedy("mkdir makes topics, partitions and groups; rmdir removes groups and empty topics")
}

// errAbsent is for a name that is simply not there.
func errAbsent() error { return fault.NotFound.Errorf("no such file or directory") }

func files(names ...string) []vfs.Entry   { return entriesOf(names, false) }
func folders(names ...string) []vfs.Entry { return entriesOf(names, true) }

func entriesOf(names []string, folder bool) []vfs.Entry {
	entries := make([]vfs.Entry, len(names))
	for i, name := range names {
		entries[i] = vfs.Entry{Name: name, Folder: folder}
	}
	return entries
}
