package tree

import (
	"context"
	"errors"

	"topicfs/engine"
	"topicfs/internal/base/fault"
)

// groupsFolder holds a topic's groups. Under a partition they are cut to that partition.
type groupsFolder struct{ baseNode }

func (f *groupsFolder) List(ctx context.Context) ([]Entry, error) {
	names, err := f.topic.Groups(ctx)
	return folders(names...), err
}

func (f *groupsFolder) Lookup(ctx context.Context, name string) (Node, error) {
	// One partition is enough to tell whether the group exists. Damaged offsets count as existing.
	_, err := f.topic.Positions(ctx, name, max(f.partition, 0))
	switch {
	case errors.Is(err, fault.NotFound):
		return nil, errAbsent()
	case err != nil && !errors.Is(err, fault.Damaged):
		return nil, err
	}
	// The folder is not cacheable, since the group can also be removed under another partition.
	at := f.child(name, folderMask, Flags{})
	at.group = name
	return &groupFolder{fixedFolder{at}}, nil
}

func (f *groupsFolder) Mkdir(ctx context.Context, name string, _ engine.Access) error {
	return f.topic.CreateGroup(ctx, name)
}

func (f *groupsFolder) Rmdir(ctx context.Context, name string) error {
	return f.topic.DeleteGroup(ctx, name)
}

// groupFolder is one group.
type groupFolder struct{ fixedFolder }

func (f *groupFolder) List(context.Context) ([]Entry, error) {
	return files("commit", "offsets", "pending"), nil
}

func (f *groupFolder) Lookup(_ context.Context, name string) (Node, error) {
	switch name {
	case "commit" + stagedSuffix:
		return f.controlFile(name, f.newStagedCommit), nil
	case "commit":
		return f.controlFile(name, f.newCommit), nil
	case "offsets", "offsets.jsonl":
		return &generated{baseNode: f.child(name, readWriteMask, Flags{}), render: tabulate(name, f.offsets), sink: f.newOffsets}, nil
	}
	if parsed := parseViewName(name); parsed.stem == "pending" {
		return f.viewFile(name, parsed, selection{})
	}
	return nil, errAbsent()
}

func (f *groupFolder) offsets(ctx context.Context) (textTable, error) {
	positions, err := f.topic.Positions(ctx, f.group, f.partition)
	t := textTable{columns: []string{"partition", "next_offset", "end_offset", "lag"}}
	for _, p := range positions {
		t.rows = append(t.rows, []cell{number(p.Partition), number(p.Next), number(p.End), number(p.End - p.Next)})
	}
	return t, err
}
