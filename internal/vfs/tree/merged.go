package tree

import (
	"context"
	"errors"
	"slices"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
)

// mergedFolder has the views of several topics as one. Its name is theirs, with commas between them.
type mergedFolder struct {
	node.Base
	tree *Tree
}

func isMerged(name string) bool { return strings.Contains(name, ",") }

func (r *root) merged(ctx context.Context, name string) (vfs.Node, error) {
	var topics []*engine.Topic
	for each := range strings.SplitSeq(name, ",") {
		topic, err := r.Env.Engine.Topic(ctx, each)
		switch {
		case errors.Is(err, fault.NotFound):
			return nil, fault.NotFound.Errorf("there is no topic %q", each).Remedy("name topics that exist, with a comma and no space between them")
		case err != nil:
			return nil, err
		case slices.Contains(topics, topic):
			return nil, fault.NotFound.Errorf("%s comes twice", each).Remedy("name each topic once")
		}
		topics = append(topics, topic)
	}
	// It is not cacheable, since it goes with any of its topics, and there is no end of such names.
	at := r.Child(name, node.ViewsMask, vfs.Flags{})
	at.SetTopics(topics...)
	return &mergedFolder{at, r.tree}, nil
}

func (f *mergedFolder) List(context.Context) ([]vfs.Entry, error) {
	return append(node.Files("log"), node.Folders("time")...), f.CheckAlive()
}

func (f *mergedFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	if err := f.CheckAlive(); err != nil {
		return nil, err
	}
	if folder := f.tree.views.Folder(f.Child(name, node.ViewsMask, vfs.Flags{}), name); folder != nil {
		return folder, nil
	}
	if file, err := f.tree.views.Lookup(&f.Base, name); file != nil || err != nil {
		return file, err
	}
	if node.IsProbe(name) {
		return nil, node.ErrAbsent()
	}
	return nil, fault.NotFound.Errorf("a folder of several topics has only log, follow, time/, history/ and offset/-COUNT").
		Remedy("use the folder of one topic")
}
