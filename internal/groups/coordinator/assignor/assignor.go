// Package assignor shares partitions among the members of a group, as Kafka's uniform and range assignors do.
package assignor

import (
	"cmp"
	"slices"
)

// Partition names its topic by an index into the sizes that an assignor is given.
type Partition struct {
	Topic  int
	Number int32
}

// Member is a consumer.
type Member struct {
	// Topics is what it subscribes to, sorted.
	Topics []int
	// Previous is what it was last given. No two members have the same partition there.
	Previous []Partition
}

func (m *Member) subscribes(topic int) bool {
	_, found := slices.BinarySearch(m.Topics, topic)
	return found
}

// Func returns the partitions of each member. Every partition of a topic that has subscribers goes to one of them.
type Func func(sizes []int32, members []Member) [][]Partition

// Default is used unless members ask for another.
const Default = "uniform"

// ByName has all assignors.
var ByName = map[string]Func{Default: Uniform, "range": Range}

func subscribersOf(sizes []int32, members []Member) [][]int {
	subscribers := make([][]int, len(sizes))
	for i, m := range members {
		for _, topic := range m.Topics {
			subscribers[topic] = append(subscribers[topic], i)
		}
	}
	return subscribers
}

// Range gives each subscriber of a topic one run of its partitions, in the members' order.
// So topics with the same size and subscribers are shared alike, which a join needs.
func Range(sizes []int32, members []Member) [][]Partition {
	shares := make([][]Partition, len(members))
	for topic, subscribers := range subscribersOf(sizes, members) {
		next := int32(0)
		for i, member := range subscribers {
			left := int32(len(subscribers) - i)
			for end := next + (sizes[topic]-next+left-1)/left; next < end; next++ {
				shares[member] = append(shares[member], Partition{topic, next})
			}
		}
	}
	return shares
}

// Uniform moves few partitions. It leaves none with a member who has two more than another subscriber of its topic.
func Uniform(sizes []int32, members []Member) [][]Partition {
	shares, taken := make([][]Partition, len(members)), map[Partition]bool{}
	for i, m := range members {
		for _, p := range m.Previous {
			if m.subscribes(p.Topic) && p.Number < sizes[p.Topic] {
				shares[i], taken[p] = append(shares[i], p), true
			}
		}
	}
	byLoad := func(a, b int) int { return len(shares[a]) - len(shares[b]) }
	for topic, subscribers := range subscribersOf(sizes, members) {
		for number := int32(0); number < sizes[topic] && subscribers != nil; number++ {
			if p := (Partition{topic, number}); !taken[p] {
				least := slices.MinFunc(subscribers, byLoad)
				shares[least] = append(shares[least], p)
			}
		}
	}
	b := balancer{members: members, shares: shares, byLoad: byLoad}
	for i, share := range shares {
		b.order = append(b.order, i)
		// A member gives from the end of its share, so this order has it give from each topic in turn.
		// What it has only just got goes first, since that is no move.
		slices.SortFunc(share, func(x, y Partition) int {
			return cmp.Or(compareBools(taken[y], taken[x]), cmp.Compare(x.Number, y.Number), x.Topic-y.Topic)
		})
	}
	for b.pass() {
	}
	return shares
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

type balancer struct {
	members []Member
	shares  [][]Partition
	order   []int // of the members, by rising load
	byLoad  func(a, b int) int
}

// pass always takes from the fullest member that can give, so that nobody gives what it must then get back.
// It reports whether it has moved anything, which may let a member give that could not before.
func (b *balancer) pass() (moved bool) {
	slices.SortStableFunc(b.order, b.byLoad)
	for left := b.order; len(left) > 1; {
		giver := len(left) - 1
		taker := b.give(left[giver], left)
		if taker < 0 {
			left = left[:giver]
			continue
		}
		moved = true
		for i := giver; i > 0 && b.byLoad(left[i], left[i-1]) < 0; i-- {
			left[i], left[i-1] = left[i-1], left[i]
		}
		for i := taker; i < giver && b.byLoad(left[i], left[i+1]) > 0; i++ {
			left[i], left[i+1] = left[i+1], left[i]
		}
	}
	return moved
}

// give moves one partition to the first of the takers that can use it, and returns that one's place among them, or -1.
func (b *balancer) give(giver int, takers []int) int {
	for place, taker := range takers {
		if b.byLoad(giver, taker) < 2 {
			break
		}
		for i, p := range slices.Backward(b.shares[giver]) {
			if b.members[taker].subscribes(p.Topic) {
				b.shares[giver], b.shares[taker] = slices.Delete(b.shares[giver], i, i+1), append(b.shares[taker], p)
				return place
			}
		}
	}
	return -1
}
