package assignor

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func allTopics(sizes []int32) (topics []int) {
	for topic := range sizes {
		topics = append(topics, topic)
	}
	return topics
}

// assign also checks that each partition with a subscriber goes to one of them, and keeps the shares for the next time.
func assign(t *rapid.T, assignor Func, sizes []int32, members []Member) (moved int) {
	owners, want := map[Partition]int{}, 0
	shares := assignor(sizes, members)
	for i, share := range shares {
		for _, p := range share {
			require.NotContains(t, owners, p)
			require.True(t, members[i].subscribes(p.Topic) && p.Number < sizes[p.Topic])
			owners[p] = i
		}
	}
	for topic, subscribers := range subscribersOf(sizes, members) {
		want += int(sizes[topic]) * min(len(subscribers), 1)
	}
	require.Len(t, owners, want)
	for i := range members {
		for _, p := range members[i].Previous {
			if owners[p] != i {
				moved++
			}
		}
		members[i].Previous = shares[i]
	}
	return moved
}

var anySizes = rapid.SliceOfN(rapid.Int32Range(1, 12), 1, 5)

func TestUniformBalancesAnySubscriptions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes, members := anySizes.Draw(t, "sizes"), []Member(nil)
		for range 8 {
			topics := slices.Sorted(slices.Values(rapid.SliceOfDistinct(rapid.IntRange(0, len(sizes)-1), rapid.ID).Draw(t, "topics")))
			if i := rapid.IntRange(0, len(members)).Draw(t, "member"); i < len(members) {
				members[i].Topics = topics
			} else {
				members = append(members, Member{Topics: topics})
			}
			assign(t, Range, sizes, slices.Clone(members))
			assign(t, Uniform, sizes, members)
			for _, m := range members {
				for _, other := range members {
					could := slices.ContainsFunc(m.Previous, func(p Partition) bool { return other.subscribes(p.Topic) })
					require.False(t, could && len(m.Previous) > len(other.Previous)+1)
				}
			}
			require.Zero(t, assign(t, Uniform, sizes, members), "nothing has changed")
		}
	})
}

func TestUniformMovesNoMoreThanItMust(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := anySizes.Draw(t, "sizes")
		members := []Member{{Topics: allTopics(sizes)}}
		assign(t, Uniform, sizes, members)
		for range 10 {
			switch i := rapid.IntRange(-2, len(members)-1).Draw(t, "step"); {
			case i == -2:
				sizes[0] += 3
				require.Zero(t, assign(t, Uniform, sizes, members))
			case i >= 1:
				members = slices.Delete(members, i, i+1)
				require.Zero(t, assign(t, Uniform, sizes, members))
			default:
				members = append(members, Member{Topics: allTopics(sizes)})
				moved := assign(t, Uniform, sizes, members)
				require.Len(t, members[len(members)-1].Previous, moved)
			}
		}
	})
}

func TestRangeSharesTopicsOfOneSizeAlike(t *testing.T) {
	both := Member{Topics: []int{0, 1}}
	assert.Equal(t, [][]Partition{{{0, 0}, {0, 1}, {1, 0}, {1, 1}}, {{0, 2}, {1, 2}}, {{0, 3}, {1, 3}}}, Range([]int32{4, 4}, []Member{both, both, both}))
}

func BenchmarkUniformForTheLargestGroup(b *testing.B) {
	sizes := slices.Repeat([]int32{1000}, 100)
	members := slices.Repeat([]Member{{Topics: allTopics(sizes)}}, 2000)
	for i, share := range Uniform(sizes, members[1:]) {
		members[i+1].Previous = share
	}
	for b.Loop() {
		Uniform(sizes, members)
	}
}
