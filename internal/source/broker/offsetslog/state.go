// Package offsetslog builds what a group coordinator knows from the records of one partition
// of __consumer_offsets, as the JSON files in Kafka's group-coordinator module define them.
package offsetslog

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"topicfs/internal/base/batch"
	"topicfs/internal/source"
)

// A record's key starts with its type. Those not listed say nothing of offsets or members.
const (
	legacyOffsetCommitKey = 0
	offsetCommitKey       = 1
	classicGroupKey       = 2
	consumerMemberKey     = 5
	consumerAssignmentKey = 8
	shareMemberKey        = 10
	shareAssignmentKey    = 14
	streamsMemberKey      = 19
)

// Key says whose offset a commit is, and in which partition.
type Key struct {
	Group, Topic string
	Partition    int
}

type commit struct {
	offset   int64
	recordAt int64 // in __consumer_offsets, where the later record wins
}

// State is what some records leave. It is not safe for concurrent use.
type State struct {
	commits map[string]map[Key]commit // by group
	inTopic map[string]map[Key]bool   // the same keys, by topic
	pending map[int64]map[Key]commit  // by the producer whose transaction is open
	members map[string]map[string]*member
}

// NewState returns the state of an empty log.
func NewState() *State {
	return &State{
		commits: map[string]map[Key]commit{}, inTopic: map[string]map[Key]bool{},
		pending: map[int64]map[Key]commit{}, members: map[string]map[string]*member{},
	}
}

// Apply takes the next record, of a batch that is no control batch.
func (s *State) Apply(b batch.Batch, rec *batch.Record) error {
	key := &kbin.Reader{Src: rec.Key}
	switch kind := key.Int16(); kind {
	case legacyOffsetCommitKey, offsetCommitKey:
		if where := (Key{key.String(), key.String(), int(key.Int32())}); key.Ok() {
			return s.applyCommit(where, b, rec)
		}
	case classicGroupKey:
		if group := key.String(); key.Ok() {
			return s.applyClassicGroup(group, rec.Value)
		}
	case consumerMemberKey, shareMemberKey, streamsMemberKey:
		if group, id := key.String(), key.String(); key.Ok() {
			return s.applyMember(kind, group, id, rec.Value)
		}
	case consumerAssignmentKey, shareAssignmentKey:
		if group, id := key.String(), key.String(); key.Ok() {
			return s.applyAssignment(group, id, rec.Value)
		}
	}
	return key.Complete()
}

func (s *State) applyCommit(key Key, b batch.Batch, rec *batch.Record) error {
	if rec.Value == nil {
		remove(s.commits, key.Group, key)
		remove(s.inTopic, key.Topic, key)
		for _, pending := range s.pending {
			delete(pending, key)
		}
		return nil
	}
	value := kbin.Reader{Src: rec.Value}
	_, offset := value.Int16(), value.Int64() // every version has the offset first
	switch {
	case !value.Ok():
	case b.Transactional():
		put(s.pending, b.ProducerID(), key, commit{offset, rec.Offset})
	default:
		s.setCommit(key, commit{offset, rec.Offset})
	}
	return value.Complete()
}

func (s *State) setCommit(key Key, c commit) {
	put(s.commits, key.Group, key, c)
	put(s.inTopic, key.Topic, key, true)
}

// EndTransaction takes the next control batch. Offsets that a transaction holds count from its commit.
func (s *State) EndTransaction(b batch.Batch) {
	ends, aborts := b.Marker()
	if !ends {
		return
	}
	for key, pending := range s.pending[b.ProducerID()] {
		if !aborts && pending.recordAt >= s.commits[key.Group][key].recordAt {
			s.setCommit(key, pending)
		}
	}
	delete(s.pending, b.ProducerID())
}

// Groups returns the groups that have offsets or members, in no order and some of them twice.
func (s *State) Groups() []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(s.commits)), maps.Keys(s.members))
}

// HasMembers reports whether anyone has joined a group.
func (s *State) HasMembers(group string) bool { return len(s.members[group]) > 0 }

// GroupsIn returns the groups that have an offset in a topic, in no order and once for each partition.
func (s *State) GroupsIn(topic string) (names []string) {
	for key := range s.inTopic[topic] {
		if isOffset(key, s.commits[key.Group][key]) {
			names = append(names, key.Group)
		}
	}
	return names
}

// isOffset is false for the -1 that a client may commit for "none".
func isOffset(key Key, c commit) bool { return c.offset != -1 && key.Partition >= 0 }

// Commits returns what a group has committed, in no order.
func (s *State) Commits(group string) (commits []source.Commit) {
	for key, c := range s.commits[group] {
		if isOffset(key, c) {
			commits = append(commits, source.Commit{Group: group, Topic: key.Topic, Partition: key.Partition, Offset: c.offset})
		}
	}
	return commits
}

func put[O, I comparable, V any](m map[O]map[I]V, outer O, inner I, value V) {
	if m[outer] == nil {
		m[outer] = map[I]V{}
	}
	m[outer][inner] = value
}

func remove[O, I comparable, V any](m map[O]map[I]V, outer O, inner I) {
	delete(m[outer], inner)
	if len(m[outer]) == 0 {
		delete(m, outer)
	}
}
