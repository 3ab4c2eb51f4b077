package state

import (
	"iter"
	"maps"
	"slices"

	"topicfs/internal/source"
)

// Tables is what the log's changes add up to.
type Tables struct {
	// Both lead to the same offsets, so that neither a topic's groups nor a group's topics take a search.
	byTopic, byGroup map[string]map[string]offsets

	pending       map[string]map[Partition][]pendingOffset // by group, and oldest first
	pendingGroups map[int64]map[string]bool                // by producer
	pendingBytes  int64

	transactions map[string]Transaction
	ongoing      map[int64]string // their ids, by producer
	outcomes     map[Branch]Outcome

	bytes int64 // about what all of it takes as records
}

// Partition names one.
type Partition struct {
	Topic  string `json:"topic"`
	Number int    `json:"partition"`
}

// offsets is a group's in one topic, by partition.
type offsets map[int]offset

type offset struct {
	next        int64
	leaderEpoch *int32
	metadata    string
}

// recordBytes is about what a record takes besides its strings.
const recordBytes = 48

// CommitBytes is about what a commit takes, as a record or in memory.
func CommitBytes(c source.Commit) int64 {
	return int64(recordBytes + len(c.Group) + len(c.Topic) + len(c.Metadata))
}

func offsetOf(c source.Commit) offset { return offset{c.Offset, c.LeaderEpoch, c.Metadata} }

func (o offset) commit(group string, p Partition) source.Commit {
	return source.Commit{Group: group, Topic: p.Topic, Partition: p.Number, Offset: o.next, LeaderEpoch: o.leaderEpoch, Metadata: o.metadata}
}

// NewTables returns those of an empty log.
func NewTables() *Tables {
	return &Tables{
		byTopic: map[string]map[string]offsets{}, byGroup: map[string]map[string]offsets{},
		pending: map[string]map[Partition][]pendingOffset{}, pendingGroups: map[int64]map[string]bool{},
		transactions: map[string]Transaction{}, ongoing: map[int64]string{}, outcomes: map[Branch]Outcome{},
	}
}

// Groups yields the groups that have an offset in any topic.
func (t *Tables) Groups() iter.Seq[string] { return maps.Keys(t.byGroup) }

// TopicsOf yields the topics in which a group has an offset.
func (t *Tables) TopicsOf(group string) iter.Seq[string] { return maps.Keys(t.byGroup[group]) }

// GroupsIn yields the groups that have an offset in a topic.
func (t *Tables) GroupsIn(topic string) iter.Seq[string] { return maps.Keys(t.byTopic[topic]) }

// CountGroupsIn counts them.
func (t *Tables) CountGroupsIn(topic string) int { return len(t.byTopic[topic]) }

// Has reports whether a group has an offset in a topic.
func (t *Tables) Has(group, topic string) bool { return t.byTopic[topic][group] != nil }

// Offset returns a group's offset in a partition, or source.NoCommit.
func (t *Tables) Offset(group string, p Partition) source.GroupOffset {
	if stored, found := t.byTopic[p.Topic][group][p.Number]; found {
		return source.GroupOffset{Next: stored.next, Metadata: stored.metadata}
	}
	return source.GroupOffset{Next: source.NoCommit}
}

// Commits returns all of a group's offsets in a topic, by rising partition.
func (t *Tables) Commits(group, topic string) []source.Commit {
	stored := t.byTopic[topic][group]
	commits := make([]source.Commit, 0, len(stored))
	for number, o := range stored {
		commits = append(commits, o.commit(group, Partition{topic, number}))
	}
	slices.SortFunc(commits, func(a, b source.Commit) int { return a.Partition - b.Partition })
	return commits
}

// RealCommits is Commits for a topic of so many partitions, without what only says that the group exists.
func (t *Tables) RealCommits(group, topic string, partitions int) []source.Commit {
	return slices.DeleteFunc(t.Commits(group, topic), func(c source.Commit) bool { return c.Offset == source.NoCommit || c.Partition >= partitions })
}

// Offsets is Offset for each partition of a topic.
func (t *Tables) Offsets(group, topic string, partitions int) []source.GroupOffset {
	offsets := make([]source.GroupOffset, partitions)
	for number := range offsets {
		offsets[number] = t.Offset(group, Partition{topic, number})
	}
	return offsets
}

// SetOffset changes the tables alone. In those of a log, only Change.SetOffset may bring that about.
func (t *Tables) SetOffset(c source.Commit) {
	t.setOffset(c)
	t.dropPending(c.Group, Partition{c.Topic, c.Partition}, func(int, pendingOffset) bool { return true })
}

func (t *Tables) setOffset(c source.Commit) {
	stored := t.byTopic[c.Topic][c.Group]
	if stored == nil {
		stored = offsets{}
		put(t.byTopic, c.Topic, c.Group, stored)
		put(t.byGroup, c.Group, c.Topic, stored)
	}
	if old, found := stored[c.Partition]; found {
		t.bytes -= CommitBytes(old.commit(c.Group, Partition{Topic: c.Topic}))
	}
	stored[c.Partition] = offsetOf(c)
	t.bytes += CommitBytes(c)
}

func (t *Tables) deleteOffset(c source.Commit) {
	t.dropPending(c.Group, Partition{c.Topic, c.Partition}, func(int, pendingOffset) bool { return true })
	stored := t.byTopic[c.Topic][c.Group]
	old, found := stored[c.Partition]
	if !found {
		return
	}
	t.bytes -= CommitBytes(old.commit(c.Group, Partition{Topic: c.Topic}))
	if delete(stored, c.Partition); len(stored) == 0 {
		remove(t.byTopic, c.Topic, c.Group)
		remove(t.byGroup, c.Group, c.Topic)
	}
}

// ForgetTopic adds to a change the deletion of all that the tables hold about a topic.
// A change has a limit, so it reports whether that was all.
func (t *Tables) ForgetTopic(topic string, c *Change) (done bool) {
	isFull := func() bool { return c.builder.Len() > maxChangeBytes/2 }
	for group, stored := range t.byTopic[topic] {
		for number := range stored {
			if c.DeleteOffset(source.Commit{Group: group, Topic: topic, Partition: number}); isFull() {
				return false
			}
		}
	}
	for group, pending := range t.pending {
		for p := range pending {
			if p.Topic == topic && !isFull() {
				c.DeleteOffset(source.Commit{Group: group, Topic: topic, Partition: p.Number})
			}
		}
	}
	for branch := range t.outcomes {
		if branch.Topic == topic && !isFull() {
			c.DeleteOutcome(branch)
		}
	}
	return !isFull()
}

func put[O, I comparable, V any](m map[O]map[I]V, outer O, inner I, value V) {
	if m[outer] == nil {
		m[outer] = map[I]V{}
	}
	m[outer][inner] = value
}

func remove[O, I comparable, V any](m map[O]map[I]V, outer O, inner I) {
	if delete(m[outer], inner); len(m[outer]) == 0 {
		delete(m, outer)
	}
}
