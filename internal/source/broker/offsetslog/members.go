package offsetslog

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/source"
)

type member struct {
	source.Member
	classic bool
	// byTopicID is the assignment under the newer protocols, which do not name topics.
	byTopicID map[[16]byte][]int32
}

// applyClassicGroup replaces the members of the classic protocol, which one record lists after each rebalance.
func (s *State) applyClassicGroup(group string, value []byte) error {
	var stored kmsg.GroupMetadataValue
	if value != nil {
		if err := stored.ReadFrom(bytes.Clone(value)); err != nil {
			return err
		}
	}
	for id, m := range s.members[group] {
		if m.classic {
			remove(s.members, group, id)
		}
	}
	for _, m := range stored.Members {
		joined := source.Member{
			ID: m.MemberID, InstanceID: orEmpty(m.InstanceID), ClientID: m.ClientID, Host: m.ClientHost, Assignment: map[string][]int32{},
		}
		// The bytes are the clients' own business, so other protocols, such as Connect's, have no partitions.
		var assignment kmsg.ConsumerMemberAssignment
		if stored.ProtocolType == "consumer" && assignment.ReadFrom(m.Assignment) == nil {
			for _, topic := range assignment.Topics {
				joined.Assignment[topic.Topic] = slices.Sorted(slices.Values(topic.Partitions))
			}
		}
		put(s.members, group, m.MemberID, &member{Member: joined, classic: true})
	}
	return nil
}

func (s *State) applyMember(kind int16, group, id string, value []byte) error {
	if value == nil {
		remove(s.members, group, id)
		return nil
	}
	r, joined := &kbin.Reader{Src: value}, source.Member{ID: id}
	r.Int16() // the version
	if kind != shareMemberKey {
		joined.InstanceID = orEmpty(r.CompactNullableString())
	}
	r.CompactNullableString() // the rack
	if joined.ClientID, joined.Host = r.CompactString(), r.CompactString(); r.Ok() {
		s.member(group, id).Member = joined
	}
	return r.Complete()
}

// member makes one that is not known yet, since compaction may leave its assignment first.
func (s *State) member(group, id string) *member {
	if known := s.members[group][id]; known == nil || known.classic {
		put(s.members, group, id, &member{Member: source.Member{ID: id}})
	}
	return s.members[group][id]
}

func (s *State) applyAssignment(group, id string, value []byte) error {
	if value == nil {
		remove(s.members, group, id) // it is written only as the member leaves
		return nil
	}
	r, assigned := &kbin.Reader{Src: value}, map[[16]byte][]int32{}
	_, _, _, _ = r.Int16(), r.Int32(), r.Int32(), r.Int8() // the version, two epochs and a state
	for range r.CompactArrayLen() {
		topic := r.Uuid()
		for range r.CompactArrayLen() {
			assigned[topic] = append(assigned[topic], r.Int32())
		}
		kmsg.SkipTags(r)
	}
	if r.Ok() {
		s.member(group, id).byTopicID = assigned
	}
	return r.Complete()
}

// Members returns those that the log last recorded, by id. It leaves out of
// their assignments the topics whose ids are not among names.
func (s *State) Members(group string, names map[[16]byte]string) (members []source.Member) {
	for _, m := range s.members[group] {
		shown := m.Member
		shown.Assignment = map[string][]int32{}
		maps.Copy(shown.Assignment, m.Assignment)
		for id, partitions := range m.byTopicID {
			if name, known := names[id]; known {
				shown.Assignment[name] = slices.Sorted(slices.Values(partitions))
			}
		}
		members = append(members, shown)
	}
	slices.SortFunc(members, func(a, b source.Member) int { return cmp.Compare(a.ID, b.ID) })
	return members
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
