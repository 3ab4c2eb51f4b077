package batch

import (
	"math"
	"slices"
)

// noLeaderEpoch is what Kafka's clients take for a batch whose epoch is unknown.
const noLeaderEpoch = -1

// HeadWithoutEpoch returns what to send in place of the batch's first bytes, so that it has no leader epoch.
func (b Batch) HeadWithoutEpoch() []byte {
	head := slices.Clone(b[:magicAt])
	head.putInt32(leaderEpochAt, noLeaderEpoch)
	return head
}

// Gap returns a batch without records or a leader epoch. It covers the offsets [from, to), or as many of the last ones as a batch can.
func Gap(from, to int64) Batch {
	var builder Builder
	builder.Reset(Shape{}, max(from, to-math.MaxInt32))
	builder.SkipTo(to)
	set := builder.Finish()
	set.SetLeaderEpoch(noLeaderEpoch)
	return set.Data
}
