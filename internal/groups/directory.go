// Package groups has the rules of consumer groups, over any source. A [Directory] shows them as Kafka
// does, each across its topics, and a [Topic] as one topic's groups/ folder does. The package
// coordinator, below this one, keeps the members of a data folder's groups.
package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

const (
	// MaxNameBytes is the longest string that Kafka's protocol can carry.
	MaxNameBytes = 1<<15 - 1
	// MaxMetadataBytes is Kafka's default for offset.metadata.max.bytes.
	MaxMetadataBytes = 4096
)

// CheckName takes any name that Kafka lets a consumer join under.
func CheckName(name string) error {
	if name == "" || len(name) > MaxNameBytes || !utf8.ValidString(name) {
		return fault.Invalid.Errorf("%.100q cannot name a group", name).Remedy("use 1 to %d bytes of UTF-8", MaxNameBytes)
	}
	return nil
}

// Directory is all the groups of a source. It has no state of its own.
type Directory struct{ source source.Source }

// Of returns the groups of a source.
func Of(s source.Source) Directory { return Directory{s} }

// Exists reports whether a group has offsets or members.
func (d Directory) Exists(ctx context.Context, name string) (bool, error) {
	commits, err := d.source.Commits(ctx, []string{name})
	if len(commits) > 0 {
		return true, nil
	}
	damaged := errors.Is(err, fault.Damaged) // the damage may be another group's
	if err != nil && !damaged {
		return false, err
	}
	if names, err := d.source.Groups(ctx); err == nil || damaged {
		return slices.Contains(names, name), nil
	}
	// A user who may not list a cluster's groups may still describe this one.
	membership, err := d.source.Members(ctx, name)
	return len(membership.Members) > 0, err
}

// InTopic reports whether a group has offsets in a topic, without asking any of its partitions.
// Damaged offsets count.
func (d Directory) InTopic(ctx context.Context, name, topicName string) (bool, error) {
	topic, err := d.source.Topic(ctx, topicName)
	if err != nil {
		return false, err
	}
	switch _, err := storedOffsets(ctx, topic, name, []int{0}); {
	case err == nil, errors.Is(err, fault.Damaged):
		return true, nil
	case errors.Is(err, fault.NotFound):
		return false, nil
	default:
		return false, err
	}
}

// Commits returns the offsets of the named groups, or of all if names is nil, sorted by
// group, topic and partition. Beside an error, it returns those that it could read.
func (d Directory) Commits(ctx context.Context, names []string) ([]source.Commit, error) {
	commits, err := d.source.Commits(ctx, names)
	return slices.SortedFunc(slices.Values(commits), func(a, b source.Commit) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.Topic, b.Topic), a.Partition-b.Partition)
	}), err
}

// TopicCommits is StoreTopic.GroupCommits. A topic that does not exist has none.
func (d Directory) TopicCommits(ctx context.Context, name, topicName string, partitions []int32) (commits []source.Commit, pending []int32, err error) {
	topic, err := d.source.Topic(ctx, topicName)
	if stored, ok := topic.(source.StoreTopic); ok {
		commits, pending, err = stored.GroupCommits(ctx, name, partitions)
	}
	return commits, pending, source.UnlessGone(err)
}

// Store sets a group's offsets in any topics, whether or not it has any there yet. Like a broker, it does not compare
// them with the log's bounds. The caller sees to it that no member is overruled. A data folder stores all of them
// or none, keeps their metadata too, and deletes an offset for NoCommit. A cluster takes one topic at a time.
func (d Directory) Store(ctx context.Context, name string, commits []source.Commit) error {
	if err := cmp.Or(source.CheckWritable(d.source), CheckName(name)); err != nil {
		return err
	}
	topics, offsets := map[string]source.Topic{}, map[string]map[int]int64{}
	for i, c := range commits {
		if topics[c.Topic] == nil {
			topic, err := d.source.Topic(ctx, c.Topic)
			if err != nil {
				return err
			}
			topics[c.Topic], offsets[c.Topic] = topic, map[int]int64{}
		}
		if c.Partition < 0 || c.Partition >= topics[c.Topic].Info().Partitions || len(c.Metadata) > MaxMetadataBytes {
			return fault.Invalid.Errorf("%s cannot take the offset %d with %d bytes of metadata in partition %d",
				c.Topic, c.Offset, len(c.Metadata), c.Partition)
		}
		commits[i].Group, offsets[c.Topic][c.Partition] = name, c.Offset
	}
	if store, ok := d.source.(source.Store); ok {
		return store.StoreCommits(ctx, commits)
	}
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		if err := source.SetNextOffsets(ctx, topics[topic], name, offsets[topic]); err != nil {
			return err
		}
	}
	return nil
}

// Members says who is in a group, sorted by id.
func (d Directory) Members(ctx context.Context, name string) (source.Membership, error) {
	membership, err := d.source.Members(ctx, name)
	membership.Members = slices.SortedFunc(slices.Values(membership.Members), func(a, b source.Member) int {
		return strings.Compare(a.ID, b.ID)
	})
	return membership, err
}

// IfNoMembers runs a change to a group's offsets that comes from none of its members.
// If it has any, the error is fault.Busy and names them.
func (d Directory) IfNoMembers(ctx context.Context, name string, change func() error) (err error) {
	if store, ok := d.source.(source.Store); ok {
		err = store.IfNoMembers(name, change)
	} else {
		err = change() // a cluster refuses it by itself
	}
	if !errors.Is(err, fault.Busy) {
		return err
	}
	return cmp.Or(d.CheckEmpty(ctx, name), err)
}

// CheckEmpty fails with fault.Busy if the group is known to have members. A user who may
// commit need not have the right to describe it, so no other error counts.
func (d Directory) CheckEmpty(ctx context.Context, name string) error {
	membership, _ := d.Members(ctx, name)
	if len(membership.Members) == 0 {
		return nil
	}
	return fault.Busy.Errorf("the group %s has live members: %s", name, nameMembers(membership.Members)).
		Remedy("stop its consumers first; its folder in .topicfs/groups shows them in members")
}

func nameMembers(members []source.Member) string {
	const maxNamed = 10
	var named []string
	for _, m := range members[:min(len(members), maxNamed)] {
		named = append(named, fmt.Sprintf("%s (client %s on %s)", m.ID, m.ClientID, m.Host))
	}
	if len(members) > maxNamed {
		named = append(named, fmt.Sprintf("and %d more", len(members)-maxNamed))
	}
	return strings.Join(named, ", ")
}
