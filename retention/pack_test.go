package retention

import (
	"context"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
)

func (r *fixture) pack(t *testing.T) {
	require.NoError(t, r.Roll())
	result, _, err := Pack(t.Context(), r.Log, r.policy, 0, math.MaxInt64)
	require.NoError(t, err)
	require.NotZero(t, result.Retired)
}

// batchOf maps each offset to the header of the batch that covers it, even below the log's start.
func (r *fixture) batchOf() (headers []batch.Batch) {
	for _, summary := range r.Segments() {
		scanner := r.SegmentAt(summary.Base).Scan(summary.Base)
		for scanner.Offset() < summary.Next {
			b, err := scanner.Next(context.Background(), summary.Next)
			require.NoError(r.t, err)
			header := append(batch.Batch{}, b[:batch.HeaderBytes]...)
			for range b.Span() {
				headers = append(headers, header)
			}
		}
		scanner.Close()
	}
	return headers
}

func TestPackingKeepsDeletedRecordsApart(t *testing.T) {
	for start := int64(100); start < 104; start++ {
		r := newFixture(t)
		for range 200 {
			r.build(func(b *batch.Builder) {
				b.Add(record("k=v", epochMs))
				b.SkipTo(4)
			})
		}
		require.NoError(t, r.DeleteBefore(start))
		r.pack(t)
		r.each(func(b batch.Batch, _ *batch.Record) { require.GreaterOrEqual(t, b.BaseOffset(), start) })
	}
}

func TestPackingGivesNoRecordAnotherProducersCodec(t *testing.T) {
	r := newFixture(t)
	for _, codec := range []string{"snappy", "uncompressed", "zstd", "uncompressed"} {
		r.configure("compression.type=" + codec)
		for range 100 {
			r.write("k=v")
		}
	}
	r.configure("compression.type=producer")
	before := r.batchOf()
	r.pack(t)
	for offset, b := range r.batchOf() {
		require.Equal(t, before[offset].Codec(), b.Codec(), offset)
	}
}

func TestEveryOffsetKeepsItsLeaderEpoch(t *testing.T) {
	for name, rewrite := range map[string]func(*fixture){
		"packing":    func(r *fixture) { r.pack(t) },
		"compaction": func(r *fixture) { require.NotZero(t, r.compact().Retired) },
		"trimming": func(r *fixture) {
			require.NoError(t, r.DeleteBefore(3))
			require.NotZero(t, r.trim().Retired)
		},
	} {
		r := newFixture(t, "cleanup.policy=compact")
		// Compaction leaves nothing of the odd epochs, and one record from the middle of each other.
		for epoch := int32(1); epoch <= 5; epoch++ {
			for i := range 200 {
				key := "same"
				if i == 100 && epoch%2 == 0 {
					key = fmt.Sprint(epoch)
				}
				var builder batch.Builder
				builder.Reset(batch.ShapeFor("uncompressed", 1<<20, 1<<20), 0)
				builder.Add(record(key+"=v", epochMs))
				set := builder.Finish()
				set.SetLeaderEpoch(epoch)
				_, _, err := r.Append(set)
				require.NoError(t, err)
			}
		}
		require.NoError(t, r.Roll())
		r.writeSegment("same=v")
		rewrite(r)
		for offset, b := range r.batchOf()[:1000] {
			require.EqualValues(t, 1+offset/200, b.LeaderEpoch(), "%s, at offset %d", name, offset)
		}
	}
}
