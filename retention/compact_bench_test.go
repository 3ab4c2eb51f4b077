package retention

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/partition"
	"topicfs/segment"
)

// BenchmarkCompact compacts 1 GiB of 100-byte values under a million keys drawn at
// random. The log is synced and in the page cache. Run it with -benchtime=1x.
func BenchmarkCompact(b *testing.B) {
	const logBytes, keys = 1 << 30, 1_000_000
	policy := newFixture(b, compacted, "segment.bytes=128MiB").policy
	random := rand.New(rand.NewPCG(1, 1))
	b.SetBytes(logBytes)
	for b.Loop() {
		b.StopTimer()
		log, err := partition.Open(b.TempDir(), partition.Options{
			Pool: segment.NewPool(disk.OS{}, 64), Settings: policy, Now: time.Now, Warn: func(err error) { b.Error(err) },
		})
		require.NoError(b, err)
		var builder batch.Builder
		rec := batch.Record{Timestamp: epochMs, Value: make([]byte, 100)}
		for written := 0; written < logBytes; written += builder.Len() {
			builder.Reset(batch.ShapeFor(policy.Compression, policy.MaxMessageBytes, policy.SegmentBytes), 0)
			for builder.Len() < 1<<20 {
				rec.Key = fmt.Appendf(rec.Key[:0], "key-%06d", random.IntN(keys))
				builder.Add(&rec)
			}
			_, _, err := log.Append(builder.Finish())
			require.NoError(b, err)
		}
		require.NoError(b, log.Roll())
		require.NoError(b, log.Checkpoint())

		b.StartTimer()
		result, err := Compact(b.Context(), log, nil, policy, time.UnixMilli(epochMs), roomyMap)
		require.NoError(b, err)
		require.Greater(b, result.FreedBytes, int64(logBytes*8/10))
		require.NoError(b, log.Close())
	}
}
