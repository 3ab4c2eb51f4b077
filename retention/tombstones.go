package retention

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/zeebo/xxh3"

	"topicfs/internal/base/batch"
	"topicfs/partition"
	"topicfs/segment"
)

const (
	// maxCheckedTombstones bounds the memory of one check, to some 50 MiB. The rest stay until a later one.
	maxCheckedTombstones = 1 << 19
	// recheckMs is the shortest time between two checks of a tombstone, since each reads other partitions whole.
	recheckMs = 60 * 60 * 1000
)

// tombstoneSet is the tombstones that must be kept past their horizon. Its zero value has none.
type tombstoneSet struct {
	guarded bool // if set, it has every tombstone but those in spare
	seed    uint64
	spare   map[xxh3.Uint128]int64 // the timestamp of each, by the hash of its key
}

func (s *tombstoneSet) hash(key []byte) xxh3.Uint128 { return xxh3.Hash128Seed(key, s.seed) }

func (s *tombstoneSet) has(key []byte) bool {
	if !s.guarded {
		return false
	}
	_, spare := s.spare[s.hash(key)]
	return !spare
}

// neededTombstones finds which of the tombstones that are due hide a value in another
// partition. Trouble there must not stop this one's compaction, so it then spares none.
func neededTombstones(
	ctx context.Context, log *partition.Log, segments []segment.Summary, others func(context.Context) ([]*partition.Log, error), now int64,
) tombstoneSet {
	due := slices.DeleteFunc(slices.Clone(segments), func(s segment.Summary) bool { return !isPast(s.Horizon, now) })
	if others == nil || len(due) == 0 {
		return tombstoneSet{}
	}
	logs, err := others(ctx)
	if err == nil && len(logs) == 0 {
		return tombstoneSet{}
	}
	set := tombstoneSet{guarded: true, seed: rand.Uint64(), spare: map[xxh3.Uint128]int64{}}
	for i := 0; err == nil && i < len(due); i++ {
		err = set.addSpares(ctx, log, due[i])
	}
	for i := 0; err == nil && i < len(logs) && len(set.spare) > 0; i++ {
		err = set.keepThoseHiding(ctx, logs[i])
	}
	if err != nil {
		set.spare = nil
	}
	return set
}

func (s *tombstoneSet) addSpares(ctx context.Context, log *partition.Log, from segment.Summary) error {
	for rec, err := range batch.Scan(ctx, log.StreamUnaborted(from.Base), from.Base, from.Next) {
		if err != nil {
			return err
		}
		if isTombstone(rec) && len(s.spare) < maxCheckedTombstones {
			s.spare[s.hash(rec.Key)] = rec.Timestamp
		}
	}
	return nil
}

// keepThoseHiding takes from the spares each key whose last record in other is a value that is no newer.
func (s *tombstoneSet) keepThoseHiding(ctx context.Context, other *partition.Log) error {
	hides := map[xxh3.Uint128]bool{}
	stable := other.Stable()
	for rec, err := range batch.Scan(ctx, other.StreamUnaborted(0), 0, other.End()) {
		if err != nil {
			return err
		}
		hash := s.hash(rec.Key)
		if deletedAt, found := s.spare[hash]; found && rec.Key != nil {
			// A record past the stable offset may yet be aborted, so it cannot excuse an earlier one.
			hides[hash] = rec.Value != nil && rec.Timestamp <= deletedAt || hides[hash] && rec.Offset >= stable
		}
	}
	for hash, needed := range hides {
		if needed {
			delete(s.spare, hash)
		}
	}
	return nil
}
