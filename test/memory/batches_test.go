//go:build !race

package memory

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/test/internal/harness"
)

// longAgo is when the records of a bigBatch are stamped.
var longAgo = time.Now().Add(-time.Hour).UnixMilli()

// bigBatch has so many records, whose values are one letter repeated.
func bigBatch(codec batch.Codec, letter byte, records, size int) batch.Batch {
	var builder batch.Builder
	builder.Reset(batch.Shape{Codec: codec, TargetBytes: math.MaxInt}, 0)
	builder.MoveTo(make([]byte, 0, records*(size+24)+100))
	rec := batch.Record{Timestamp: longAgo, Key: []byte{letter}, Value: bytes.Repeat([]byte{letter}, size)}
	for range records {
		builder.Add(&rec)
	}
	return builder.Finish().Data
}

// heads reads the first 100 bytes of each of the files $2… with $1 readers at once, and counts the outcomes.
const heads = `n=$1; shift; for i in $(seq $n); do for f; do head -c 100 $f | wc -c & done; done 2>&1 | sort | uniq -c | xargs`

func TestManyReadersOfLargeBatches(t *testing.T) {
	underACap(t, func(c capped) {
		c.box.Sh(`echo partitions=4 > mnt/t/config; mkdir mnt/{one,plain}; echo max.message.bytes=100MiB > mnt/plain/config`)
		for i := range 4 {
			c.produce("t", i, bigBatch(batch.Zstd, 'a'+byte(i), 120, 1e6))
		}
		c.produce("one", 0, bigBatch(batch.Zstd, 'z', 1, 120e6))
		c.produce("plain", 0, bigBatch(batch.Uncompressed, 'p', 40, 1e6))
		for name, files := range map[string]string{
			"one batch":         `60 mnt/t/0/log`,
			"different batches": `3 mnt/t/?/log`,
			"a merge":           `2 mnt/t/log`,
			"one record":        `10 mnt/one/0/log{,.kv,.jsonl}`,
			"a stored batch":    `40 mnt/plain/0/log`,
		} {
			assert.Regexp(c, `^\d+ 100\n$`, c.box.Sh(`set -- `+files+"\n"+heads), name)
		}
	})
}

// Each record is just too short to be rendered in pieces, and JSON takes six bytes for each of its own.
func TestManyReadersOfRecordsThatGrowAsText(t *testing.T) {
	underACap(t, func(c capped) {
		c.produce("t", 0, bigBatch(batch.Zstd, 1, 3, 2e6))
		var readers sync.WaitGroup
		for range 100 {
			file := harness.OpenFile(t, c.mount.Path("t/0/log.jsonl"), os.O_RDONLY)
			readers.Go(func() {
				_, err := io.ReadFull(file, make([]byte, 100))
				assert.NoError(c, err)
			})
		}
		readers.Wait()
	})
}

// Their records are out of order, so the view has to filter the batch.
func TestManyReadersOfAWindowInALargeBatch(t *testing.T) {
	underACap(t, func(c capped) {
		var builder batch.Builder
		builder.Reset(batch.Shape{Codec: batch.Zstd, TargetBytes: math.MaxInt}, 0)
		for i := range int64(1200) {
			builder.Add(&batch.Record{Timestamp: longAgo + i%100/99*1000, Value: fmt.Appendf(nil, "%099999d", i)})
		}
		c.produce("t", 0, builder.Finish().Data)
		window := fmt.Sprintf("mnt/t/0/time/%d..%d", longAgo, longAgo+1)
		assert.Equal(c, "40 100\n", c.box.Sh(heads, "40", window))
		c.box.Sh(`sed 's/^0*//' $1 | cmp - <(echo; seq 1199 | grep -v 99$)`, window)
	})
}

func TestStalledReadersMakeWayForALargeBatch(t *testing.T) {
	underACap(t, func(c capped) {
		c.box.Sh(`echo partitions=4 > mnt/t/config`)
		var stalled []*os.File
		for i := range 4 {
			c.produce("t", i, bigBatch(batch.Zstd, 'a'+byte(i), 1270, 1e5))
			stalled = append(stalled, harness.OpenFile(t, c.mount.Path("t", strconv.Itoa(i), "log.follow"), os.O_RDONLY))
			_, err := stalled[i].Read(make([]byte, 10))
			require.NoError(c, err)
		}
		rest := make([]byte, 1e5)
		_, err := io.ReadFull(stalled[0], rest)
		require.NoError(c, err)
		assert.True(c, string(rest) == strings.Repeat("a", 1e5-10)+"\n"+strings.Repeat("a", 9), "it goes on where it was")
	})
}

func TestCompactingABatchOfMillionsOfRecords(t *testing.T) {
	underACap(t, func(c capped) {
		c.box.Sh(`printf 'cleanup.policy=compact\nmax.message.bytes=100MiB\n' > mnt/t/config`)
		c.produce("t", 0, bigBatch(batch.Zstd, 'a', 10e6, 0))
		assert.Equal(c, "1\n", c.box.Sh(`echo clean > mnt/t/ctl; wc -l < mnt/t/log`))
	})
}

// consumeInto runs the command $2 on one record, with the topic $1 as its output.
const consumeInto = `mkdir -p mnt/$1 mnt/to-$1/groups/g; echo job >> mnt/to-$1/append
	topicfs consume mnt/to-$1/groups/g --output mnt/$1/append -- sh -c "$2"`

func TestStagedRecordsAreChargedAsTheyAreEncoded(t *testing.T) {
	underACap(t, func(c capped) {
		short := c.box.Try(consumeInto, "short", "yes | head -c 200000000")
		assert.Equal(c, 1, short.Code)
		assert.Contains(c, short.Stderr, "its output is too large to store in one step")
		assert.Empty(c, c.box.ReadFile("mnt/short/log"))

		c.box.Sh(consumeInto, "long", "seq -f %0999.0f 200000")
		c.box.Sh(`cmp mnt/long/log <(seq -f %0999.0f 200000); cmp mnt/long/0/offset/-1 <(printf %0999d\\n 200000)`)
	})
}
