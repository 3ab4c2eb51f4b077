package view

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

func readThrough(t testing.TB, c *Cursor, p []byte) {
	for position, n := int64(0), len(p); n == len(p); position += int64(n) {
		var err error
		n, err = c.ReadAt(context.Background(), p, position)
		require.NoError(t, err)
	}
}

func TestReadingDoesNotAllocateForEachRecord(t *testing.T) {
	const records = 20_000
	p := make([]byte, 128<<10)
	for _, partitions := range []int{1, 4} {
		fixture := enginetest.InFolder(t, t.TempDir(), partitions)
		interleave(fixture, records/partitions)
		for _, f := range []format.Format{format.Lines, format.KV, format.JSONL} {
			_, c := openFile(t, wholeTopic(fixture, f))
			assert.Less(t, testing.AllocsPerRun(2, func() { readThrough(t, c, p) }), float64(records/50))
		}
	}
}

const benchRecords = 320_000

// eachView runs on one partition, and on sixteen whose records all take turns.
func eachView(b *testing.B, run func(b *testing.B, c *Cursor, size int)) {
	for _, partitions := range []int{1, 16} {
		fixture := enginetest.InFolder(b, b.TempDir(), partitions)
		interleave(fixture, benchRecords/partitions)
		for _, f := range []format.Format{format.Lines, format.KV, format.JSONL} {
			b.Run(fmt.Sprintf("%d/log%s", partitions, f.Suffix()), func(b *testing.B) {
				file, c := openFile(b, wholeTopic(fixture, f))
				b.ReportAllocs()
				run(b, c, sizeNow(b, file))
			})
		}
	}
}

func BenchmarkRead(b *testing.B) {
	eachView(b, func(b *testing.B, c *Cursor, size int) {
		p := make([]byte, 128<<10)
		b.SetBytes(int64(size))
		for b.Loop() {
			readThrough(b, c, p)
		}
		b.ReportMetric(float64(b.N)*benchRecords/b.Elapsed().Seconds(), "records/s")
	})
}

func BenchmarkSeek(b *testing.B) {
	eachView(b, func(b *testing.B, c *Cursor, size int) {
		p, random := make([]byte, 4096), rand.New(rand.NewPCG(1, 2))
		for b.Loop() {
			_, err := c.ReadAt(b.Context(), p, random.Int64N(int64(size)))
			require.NoError(b, err)
		}
	})
}
