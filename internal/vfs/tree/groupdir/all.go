package groupdir

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/tree/table"
)

// A whole group tells of other users' topics, so only the mount's owner sees it.
const (
	privateMask          fs.FileMode = 0o400
	privateFolderMask    fs.FileMode = 0o500
	privateReadWriteMask fs.FileMode = 0o600
)

// allGroupsFolder is .topicfs/groups, which has every group across its topics.
type allGroupsFolder struct{ node.Base }

// All returns .topicfs/groups.
func All(self *node.Base) vfs.Folder {
	return &allGroupsFolder{self.Child("groups", privateFolderMask, vfs.Flags{Cacheable: true})}
}

func (f *allGroupsFolder) List(ctx context.Context) ([]vfs.Entry, error) {
	names, err := f.Env.Engine.Source().Groups(ctx)
	return groupFolders(names), unlessPartial(&f.Base, len(names), err)
}

// unlessPartial returns err unless something was found. That is then shown, and the log says why the rest is missing.
func unlessPartial(b *node.Base, found int, err error) error {
	if err == nil || found == 0 || errors.Is(err, context.Canceled) {
		return err
	}
	b.Env.Report(b.Path(), err)
	return nil
}

func (f *allGroupsFolder) Lookup(ctx context.Context, name string) (vfs.Node, error) {
	found, err := findGroup(ctx, name, f.Env.Engine.Source().Groups, f.Env.Groups.Exists)
	if err != nil {
		return nil, err
	}
	at := f.Child(name, privateFolderMask, vfs.Flags{})
	at.Group = found
	return &wholeGroupFolder{at}, nil
}

// wholeGroupFolder is one group, in all its topics.
type wholeGroupFolder struct{ node.Base }

func (f *wholeGroupFolder) List(context.Context) ([]vfs.Entry, error) {
	return node.Files("members", "offsets"), nil
}

func (f *wholeGroupFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	switch name {
	case "offsets", "offsets.jsonl":
		at := f.Child(name, privateReadWriteMask, vfs.Flags{})
		return &node.Generated{Base: at, Render: renderPositions(name, true, f.positions), Sink: f.openSink}, nil
	case "members", "members.jsonl":
		return &node.Generated{Base: f.Child(name, privateMask, vfs.Flags{}), Render: table.Render(name, f.members)}, nil
	}
	return nil, node.ErrAbsent()
}

// positions fails if any offset cannot be read, since a saved copy must be whole. An end may be unknown.
func (f *wholeGroupFolder) positions(ctx context.Context) ([]groups.Position, error) {
	commits, err := f.Env.Groups.Commits(ctx, []string{f.Group})
	if err != nil {
		return nil, err
	}
	positions, err := f.Env.Groups.Positions(ctx, commits)
	return positions, unlessPartial(&f.Base, len(positions), err)
}

// members gives an empty group one row, which shows its state.
func (f *wholeGroupFolder) members(ctx context.Context) (table.Table, error) {
	membership, err := f.Env.Groups.Members(ctx, f.Group)
	t := table.Table{Columns: []string{"state", "member_id", "instance_id", "client_id", "host", "assignment"}}
	if len(membership.Members) == 0 {
		membership.Members = []source.Member{{}}
	}
	for _, m := range membership.Members {
		t.Rows = append(t.Rows, []table.Cell{
			table.Word(membership.State), table.Word(m.ID), table.Word(m.InstanceID), table.Word(m.ClientID), table.Word(m.Host),
			assignment(m.Assignment),
		})
	}
	return t, err
}

// assignment gives TOPIC:0,1;OTHER:2.
func assignment(byTopic map[string][]int32) table.Cell {
	sorted := map[string][]int32{}
	var each []string
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		if len(byTopic[topic]) > 0 {
			sorted[topic] = slices.Sorted(slices.Values(byTopic[topic]))
			each = append(each, fmt.Sprintf("%s:%s", table.Word(topic).Text, table.Numbers(sorted[topic]).Text))
		}
	}
	object, _ := json.Marshal(sorted) // such a map always encodes
	return table.Cell{Text: cmp.Or(strings.Join(each, ";"), table.Unknown().Text), JSON: string(object)}
}

// wholeGroupSink takes rows that name their topics. It stores the rows of each write together.
type wholeGroupSink struct {
	folder  *wholeGroupFolder
	commits []source.Commit
}

func (f *wholeGroupFolder) openSink(context.Context, vfs.OpenMode) (ingest.LineSink, error) {
	return &wholeGroupSink{folder: f}, nil
}

// parse returns no topic for the header.
func (s *wholeGroupSink) parse(ctx context.Context, line string) (*engine.Topic, offsetsRow, error) {
	row, err := parseOffsetsRow(line)
	if errors.Is(err, errNoOffset) {
		return nil, row, nil
	}
	if errors.Is(err, errNoRow) || err == nil && row.topic == "" {
		return nil, row, fault.Invalid.Errorf("the line gives no topic, partition and offset").
			Remedy("write TOPIC PARTITION NEXT_OFFSET, a saved copy of this file, or what kafka-consumer-groups exports; " +
				"a topic's own groups/ takes more")
	}
	if err := cmp.Or(err, row.checkGroup(s.folder.Group)); err != nil {
		return nil, row, err
	}
	topic, err := s.folder.Env.Engine.Topic(ctx, row.topic)
	if errors.Is(err, fault.NotFound) {
		return nil, row, fault.Invalid.Errorf("there is no topic %q", row.topic).Remedy("make it, or leave out its lines")
	}
	if err != nil || row.next == source.NoCommit {
		return topic, row, err
	}
	trial, err := topic.UpdateGroup(s.folder.Group)
	if err != nil {
		return nil, row, err
	}
	return topic, row, trial.MoveTo(ctx, row.partition, row.next)
}

func (s *wholeGroupSink) Check(ctx context.Context, line []byte) error {
	_, _, err := s.parse(ctx, string(line))
	return err
}

func (s *wholeGroupSink) Line(ctx context.Context, line []byte) error {
	topic, row, err := s.parse(ctx, string(line))
	if err != nil || topic == nil {
		return err
	}
	row.warnIfLonger(ctx, &s.folder.Base, topic)
	if row.next != source.NoCommit {
		s.commits = append(s.commits, source.Commit{Topic: row.topic, Partition: row.partition, Offset: row.next})
	}
	return nil
}

func (s *wholeGroupSink) Flush(ctx context.Context) error {
	if len(s.commits) == 0 {
		return nil
	}
	all, name, commits := s.folder.Env.Groups, s.folder.Group, s.commits
	s.commits = nil
	return all.IfNoMembers(ctx, name, func() error { return all.Store(ctx, name, commits) })
}
