package tree

import (
	"context"
	"slices"
	"strings"

	"topicfs/engine"
	"topicfs/internal/groups"
	"topicfs/internal/vfs"
)

// groupsFolder holds a topic's groups. Under a partition they are cut to that partition.
type groupsFolder struct{ baseNode }

func (f *groupsFolder) List(ctx context.Context) ([]vfs.Entry, error) {
	names, err := f.topic.Groups(ctx)
	return groupFolders(names), err
}

// find returns the group that a name in this folder stands for.
func (f *groupsFolder) find(ctx context.Context, name string) (string, error) {
	if err := f.checkAlive(); err != nil {
		return "", err
	}
	return findGroup(ctx, name, f.topic.Groups, func(ctx context.Context, candidate string) (bool, error) {
		return groups.Of(f.tree.engine.Source()).InTopic(ctx, candidate, f.topic.Info().Name)
	})
}

func (f *groupsFolder) Lookup(ctx context.Context, name string) (vfs.Node, error) {
	found, err := f.find(ctx, name)
	if err != nil {
		return nil, err
	}
	// The folder is not cacheable, since the group can also be removed under another partition.
	at := f.child(name, folderMask, vfs.Flags{})
	at.group, at.isGroup = found, true
	return &groupFolder{fixedFolder{at}}, nil
}

func (f *groupsFolder) Mkdir(ctx context.Context, name string, _ engine.Access) error {
	parsed, err := parseGroupName(name)
	if err != nil {
		return err
	}
	return f.topic.CreateGroup(ctx, parsed)
}

func (f *groupsFolder) Rmdir(ctx context.Context, name string, _ uint32) error {
	found, err := f.find(ctx, name)
	if err != nil {
		return err
	}
	return f.topic.DeleteGroup(ctx, found)
}

// groupFolder is one group.
type groupFolder struct{ fixedFolder }

func (f *groupFolder) List(context.Context) ([]vfs.Entry, error) {
	return files("commit", "offsets", "pending"), nil
}

func (f *groupFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	switch name {
	case "commit" + stagedSuffix:
		return f.controlFile(name, f.newStagedCommit), nil
	case "commit":
		return f.controlFile(name, f.newCommit), nil
	case "offsets", "offsets.jsonl":
		return &generated{baseNode: f.child(name, readWriteMask, vfs.Flags{}), render: renderPositions(name, false, f.positions), sink: f.newOffsets}, nil
	}
	if parsed := parseViewName(name); parsed.stem == "pending" {
		return f.viewFile(name, parsed, selection{})
	}
	return nil, errAbsent()
}

func (f *groupFolder) positions(ctx context.Context) ([]groups.Position, error) {
	positions, err := f.topic.Positions(ctx, f.group, f.partition)
	absent := f.topic.Info().Absent
	return slices.DeleteFunc(positions, func(p groups.Position) bool { return absent[p.Partition] }), err
}

// offsetsColumns heads a topic's offsets. A whole group's has "topic" before them.
const offsetsColumns = "partition next_offset end_offset lag"

// renderPositions renders offsets or offsets.jsonl.
func renderPositions(name string, withTopic bool, find func(context.Context) ([]groups.Position, error)) func(context.Context) ([]byte, error) {
	return tabulate(name, func(ctx context.Context) (textTable, error) {
		positions, err := find(ctx)
		t := textTable{columns: strings.Fields(offsetsColumns), jsonOnly: []string{"committed", "missed"}}
		if withTopic {
			t.columns = slices.Insert(t.columns, 0, "topic")
		}
		for _, p := range positions {
			row := []cell{number(p.Partition), number(p.Next), number(p.End), number(p.Lag())}
			if p.Uncommitted {
				// Programs that read the JSON still learn where pending starts.
				row[1].text = unknown().text
				row = append(row, cell{json: "false"})
			} else if p.Missed > 0 {
				row = append(row, cell{json: "true"}, number(p.Missed))
			}
			if withTopic {
				row = slices.Insert(row, 0, word(p.Topic))
			}
			t.rows = append(t.rows, row)
		}
		return t, err
	})
}
