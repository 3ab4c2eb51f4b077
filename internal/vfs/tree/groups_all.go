package tree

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
)

// A whole group tells of other users' topics, so only the mount's owner sees it.
const (
	privateFolderMask    fs.FileMode = 0o500
	privateReadWriteMask fs.FileMode = 0o600
)

// allGroupsFolder is .topicfs/groups, which has every group across its topics.
type allGroupsFolder struct{ fixedFolder }

func (b *baseNode) allGroupsFolder(name string) vfs.Folder {
	return &allGroupsFolder{fixedFolder{b.child(name, privateFolderMask, vfs.Flags{Cacheable: true})}}
}

func (f *allGroupsFolder) List(ctx context.Context) ([]vfs.Entry, error) {
	names, err := f.tree.engine.Source().Groups(ctx)
	return groupFolders(names), f.unlessPartial(len(names), err)
}

// unlessPartial lets what could be read be shown, and reports why the rest is missing.
func (b *baseNode) unlessPartial(found int, err error) error {
	if err == nil || found == 0 || errors.Is(err, context.Canceled) {
		return err
	}
	b.tree.Report(b.path, err)
	return nil
}

func (f *allGroupsFolder) Lookup(ctx context.Context, name string) (vfs.Node, error) {
	all := groups.Of(f.tree.engine.Source())
	found, err := findGroup(ctx, name, f.tree.engine.Source().Groups, all.Exists)
	if err != nil {
		return nil, err
	}
	return &wholeGroupFolder{fixedFolder{f.child(name, privateFolderMask, vfs.Flags{})}, found}, nil
}

// wholeGroupFolder is one group, in all its topics.
type wholeGroupFolder struct {
	fixedFolder
	name string
}

func (f *wholeGroupFolder) List(context.Context) ([]vfs.Entry, error) {
	return files("members", "offsets"), nil
}

func (f *wholeGroupFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	switch name {
	case "offsets", "offsets.jsonl":
		return &wholeOffsetsFile{generated{
			baseNode: f.child(name, privateReadWriteMask, vfs.Flags{}), render: renderPositions(name, true, f.positions), sink: f.newSink,
		}, f}, nil
	case "members", "members.jsonl":
		return &generated{baseNode: f.child(name, privateMask, vfs.Flags{}), render: tabulate(name, f.members)}, nil
	}
	return nil, errAbsent()
}

// wholeOffsetsFile syncs like its folder.
type wholeOffsetsFile struct {
	generated
	folder *wholeGroupFolder
}

func (f *wholeOffsetsFile) Sync(ctx context.Context) error { return f.folder.Sync(ctx) }

// Sync covers the group's offsets in every topic.
func (f *wholeGroupFolder) Sync(ctx context.Context) error {
	if f.tree.traits.ReadOnly {
		return nil
	}
	commits, err := groups.Of(f.tree.engine.Source()).Commits(ctx, []string{f.name})
	for _, c := range slices.CompactFunc(commits, func(a, b source.Commit) bool { return a.Topic == b.Topic }) {
		topic, syncErr := f.tree.engine.Topic(ctx, c.Topic)
		if syncErr == nil {
			syncErr = topic.SyncGroup(ctx, f.name)
		}
		err = cmp.Or(err, syncErr)
	}
	return err
}

// positions fails if any offset cannot be read, since a saved copy must be whole. An end may be unknown.
func (f *wholeGroupFolder) positions(ctx context.Context) ([]groups.Position, error) {
	all := groups.Of(f.tree.engine.Source())
	commits, err := all.Commits(ctx, []string{f.name})
	if err != nil {
		return nil, err
	}
	positions, err := all.Positions(ctx, commits)
	return positions, f.unlessPartial(len(positions), err)
}

// members gives a group without any one row, for its state.
func (f *wholeGroupFolder) members(ctx context.Context) (textTable, error) {
	membership, err := groups.Of(f.tree.engine.Source()).Members(ctx, f.name)
	t := textTable{columns: []string{"state", "member_id", "instance_id", "client_id", "host", "assignment"}}
	if len(membership.Members) == 0 {
		membership.Members = []source.Member{{}}
	}
	for _, m := range membership.Members {
		t.rows = append(t.rows, []cell{
			word(membership.State), word(m.ID), word(m.InstanceID), word(m.ClientID), word(m.Host), assignment(m.Assignment),
		})
	}
	return t, err
}

// assignment gives TOPIC:0,1;OTHER:2.
func assignment(byTopic map[string][]int32) cell {
	sorted := map[string][]int32{}
	var each []string
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		if len(byTopic[topic]) > 0 {
			sorted[topic] = slices.Sorted(slices.Values(byTopic[topic]))
			each = append(each, fmt.Sprintf("%s:%s", word(topic).text, numbers(sorted[topic]).text))
		}
	}
	object, _ := json.Marshal(sorted) // such a map always encodes
	return cell{cmp.Or(strings.Join(each, ";"), unknown().text), string(object)}
}

// wholeGroupSink takes rows that name their topics, and stores each write's topic by topic.
type wholeGroupSink struct {
	folder  *wholeGroupFolder
	commits map[string][]source.Commit // by topic
}

func (f *wholeGroupFolder) newSink(context.Context, vfs.OpenMode) (ingest.LineSink, error) {
	return &wholeGroupSink{f, map[string][]source.Commit{}}, nil
}

// parse returns no topic for the header.
func (s *wholeGroupSink) parse(ctx context.Context, line string) (*engine.Topic, offsetsRow, error) {
	if holdsNoOffset(line) {
		return nil, offsetsRow{}, nil
	}
	row, err := parseOffsetsRow(line)
	if errors.Is(err, errNoRow) || err == nil && row.topic == "" {
		return nil, row, fault.Invalid.Errorf("the line gives no topic, partition and offset").
			Remedy("write TOPIC PARTITION NEXT_OFFSET, a saved copy of this file, or what kafka-consumer-groups exports; a topic's own groups/ takes more")
	}
	if err := cmp.Or(err, row.checkGroup(s.folder.name)); err != nil {
		return nil, row, err
	}
	topic, err := s.folder.tree.engine.Topic(ctx, row.topic)
	if errors.Is(err, fault.NotFound) {
		return nil, row, fault.Invalid.Errorf("there is no topic %q", row.topic).Remedy("make it, or leave out its lines")
	}
	if err != nil || row.next == source.NoCommit {
		return topic, row, err
	}
	trial, err := topic.UpdateGroup(s.folder.name)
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
	s.folder.warnIfLonger(ctx, topic, row)
	if row.next != source.NoCommit {
		s.commits[row.topic] = append(s.commits[row.topic], source.Commit{Partition: row.partition, Offset: row.next})
	}
	return nil
}

func (s *wholeGroupSink) Flush(ctx context.Context) error {
	if len(s.commits) == 0 {
		return nil
	}
	defer clear(s.commits)
	all, name := groups.Of(s.folder.tree.engine.Source()), s.folder.name
	return all.IfNoMembers(ctx, name, func() error {
		for _, topic := range slices.Sorted(maps.Keys(s.commits)) {
			if err := all.Store(ctx, name, topic, s.commits[topic]); err != nil {
				return err
			}
		}
		return nil
	})
}
