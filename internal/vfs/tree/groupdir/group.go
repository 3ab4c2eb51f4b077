// Package groupdir has a topic's groups/, and .topicfs/groups/, which shows each group across its topics.
package groupdir

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"topicfs/engine"
	"topicfs/internal/groups"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/appendfile"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/tree/table"
	"topicfs/internal/vfs/tree/viewfile"
)

// groupsFolder holds a topic's groups. Under a partition they are cut to that partition.
type groupsFolder struct {
	node.Base
	views   *viewfile.Files
	appends *appendfile.Files
	workers *Workers
}

// OfTopic returns the groups/ of a topic or a partition. It needs views for pending, appends for commit.staged, and workers for running.
func OfTopic(at node.Base, views *viewfile.Files, appends *appendfile.Files, workers *Workers) vfs.Folder {
	return &groupsFolder{at, views, appends, workers}
}

func (f *groupsFolder) List(ctx context.Context) ([]vfs.Entry, error) {
	names, err := f.Topic().Groups(ctx)
	return groupFolders(names), err
}

// find returns the group that a name in this folder stands for.
func (f *groupsFolder) find(ctx context.Context, name string) (string, error) {
	if err := f.CheckAlive(); err != nil {
		return "", err
	}
	return findGroup(ctx, name, f.Topic().Groups, func(ctx context.Context, candidate string) (bool, error) {
		return f.Env.Groups.InTopic(ctx, candidate, f.Topic().Info().Name)
	})
}

func (f *groupsFolder) Lookup(ctx context.Context, name string) (vfs.Node, error) {
	found, err := f.find(ctx, name)
	if err != nil {
		return nil, err
	}
	// The folder is not cacheable, since the group can also be removed under another partition.
	at := f.Child(name, node.FolderMask, vfs.Flags{})
	at.Group = found
	at.OwnPermissions("groups/" + found)
	return &groupFolder{at, f}, nil
}

func (f *groupsFolder) Mkdir(ctx context.Context, name string, _ engine.Access) error {
	parsed, err := parseGroupName(name)
	if err != nil {
		return err
	}
	return f.Topic().CreateGroup(ctx, parsed)
}

func (f *groupsFolder) Rmdir(ctx context.Context, name string, _ uint32) error {
	found, err := f.find(ctx, name)
	if err != nil {
		return err
	}
	return f.Topic().DeleteGroup(ctx, found)
}

// groupFolder is one group.
type groupFolder struct {
	node.Base
	parent *groupsFolder
}

func (f *groupFolder) List(context.Context) ([]vfs.Entry, error) {
	return node.Files("commit", "offsets", "pending", "running"), nil
}

func (f *groupFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	writable := f.Child(name, node.ReadWriteMask, vfs.Flags{})
	switch name {
	case "commit" + appendfile.StagedSuffix:
		return node.ControlFile(writable, f.newStagedCommit), nil
	case "commit":
		return node.ControlFile(writable, f.sinkFor(f.commit)), nil
	case "attempts":
		return node.ControlFile(writable, f.sinkFor(f.noteAttempts)), nil
	case "running", "running.jsonl":
		return &node.Generated{Base: f.Child(name, node.ReadMask, vfs.Flags{}), Render: table.Render(name, f.running)}, nil
	case "worker":
		return f.workerFile(), nil
	case "offsets", "offsets.jsonl":
		return &node.Generated{Base: writable, Render: renderPositions(name, false, f.positions), Sink: f.sinkFor(f.move)}, nil
	}
	return f.parent.views.LookupPending(&f.Base, name)
}

func (f *groupFolder) positions(ctx context.Context) ([]groups.Position, error) {
	positions, err := f.Topic().Positions(ctx, f.Group, f.Partition)
	absent := f.Topic().Info().Absent
	return slices.DeleteFunc(positions, func(p groups.Position) bool { return absent[p.Partition] }), err
}

// offsetsColumns heads a topic's offsets. A whole group's has "topic" before them.
const offsetsColumns = "partition next_offset end_offset lag"

// renderPositions renders offsets or offsets.jsonl.
func renderPositions(
	name string, withTopic bool, find func(context.Context) ([]groups.Position, error),
) func(context.Context) ([]byte, error) {
	return table.Render(name, func(ctx context.Context) (table.Table, error) {
		positions, err := find(ctx)
		t := table.Table{Columns: strings.Fields(offsetsColumns), JSONOnly: []string{"committed", "missed", "ahead"}}
		if withTopic {
			t.Columns = slices.Insert(t.Columns, 0, "topic")
		}
		for _, p := range positions {
			row := []table.Cell{table.Number(p.Partition), table.Number(p.Next), table.Number(p.End), table.Number(p.Lag())}
			if runs := groups.RunsOf(p); runs != nil {
				ahead, _ := json.Marshal(runs) // they are only numbers
				row = append(row, table.Cell{JSON: "true"}, table.Number(p.Missed), table.Cell{JSON: string(ahead)})
			} else if p.Uncommitted {
				// Programs that read the JSON still learn where pending starts.
				row[1].Text = table.Unknown().Text
				row = append(row, table.Cell{JSON: "false"})
			} else if p.Missed > 0 {
				row = append(row, table.Cell{JSON: "true"}, table.Number(p.Missed))
			}
			if withTopic {
				row = slices.Insert(row, 0, table.Word(p.Topic))
			}
			t.Rows = append(t.Rows, row)
		}
		return t, err
	})
}
