package coordinator

import (
	"encoding/base64"
	"iter"
	"maps"
	"slices"

	"topicfs/internal/base/fault"
)

// TopicID tells a topic from a later one of the same name.
type TopicID [16]byte

// MarshalText spells it as Kafka does.
func (id TopicID) MarshalText() ([]byte, error) {
	return base64.RawURLEncoding.AppendEncode(nil, id[:]), nil
}

// UnmarshalText reads what MarshalText gives.
func (id *TopicID) UnmarshalText(text []byte) error {
	decoded, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil || len(decoded) != len(id) {
		return fault.Damaged.Errorf("%.50q is no topic's id", text)
	}
	*id = TopicID(decoded)
	return nil
}

// Topic is what an assignor needs to know of one.
type Topic struct {
	ID         TopicID `json:"id"`
	Partitions int32   `json:"partitions"`
}

type partition struct {
	topic  TopicID
	number int32
}

// partitions is a set, by topic. Where a member holds them, each has the member's epoch at which it got it.
type partitions map[TopicID]map[int32]int32

func (s partitions) epochOf(p partition) (epoch int32, found bool) {
	epoch, found = s[p.topic][p.number]
	return epoch, found
}

func (s partitions) has(p partition) bool {
	_, found := s.epochOf(p)
	return found
}

func (s *partitions) add(p partition, epoch int32) {
	if *s == nil {
		*s = partitions{}
	}
	if (*s)[p.topic] == nil {
		(*s)[p.topic] = map[int32]int32{}
	}
	(*s)[p.topic][p.number] = epoch
}

func (s partitions) remove(p partition) {
	if delete(s[p.topic], p.number); len(s[p.topic]) == 0 {
		delete(s, p.topic)
	}
}

// all may be ranged over while the partition that it has yielded is removed.
func (s partitions) all() iter.Seq2[partition, int32] {
	return func(yield func(partition, int32) bool) {
		for topic, numbers := range s {
			for number, epoch := range numbers {
				if !yield(partition{topic, number}, epoch) {
					return
				}
			}
		}
	}
}

func (s partitions) any(is func(partition) bool) bool {
	for p := range s.all() {
		if is(p) {
			return true
		}
	}
	return false
}

func (s partitions) count() (n int) {
	for _, numbers := range s {
		n += len(numbers)
	}
	return n
}

func (s partitions) numbersIn(topic TopicID) []int32 { return slices.Sorted(maps.Keys(s[topic])) }
