//go:build !race

package memory

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

func TestMemoryBoundOfAWideMerge(t *testing.T) {
	atTwoSizes(t, 50, func(c capped, partitions int) {
		// Each record has a timestamp of its own, so that the merge turns to another partition for each.
		records := 200 * partitions
		var in strings.Builder
		for i, now := 1, time.Now().UnixMilli(); i <= records; i++ {
			fmt.Fprintf(&in, `{"timestamp":%d,"value":"%07d"}`+"\n", now-int64(records-i), i)
		}
		c.box.WriteFile("in", in.String())
		c.box.Sh(`echo partitions=$1 > mnt/t/config; dd if=in of=mnt/t/append.jsonl bs=1M status=none`, strconv.Itoa(partitions))
		stored, err := strconv.Atoi(strings.TrimSpace(c.box.Sh(`cat data/t-*/*.log | wc -c`)))
		require.NoError(c, err)
		for _, view := range []string{"log", "log.follow"} {
			before := c.mount.ServerFigure("io", "rchar")
			c.assertGrowth(160, func() {
				c.box.Sh(`head -n $2 mnt/t/$1 | cmp - <(seq -f %07.0f $2)`, view, strconv.Itoa(records))
			})
			times := float64(c.mount.ServerFigure("io", "rchar")-before) / float64(stored)
			c.Logf("%s read the stored bytes %.1f times", view, times)
			assert.Less(c, times, 8.0, view)
		}
	})
}

func TestMemoryBoundOfOpenListings(t *testing.T) {
	atTwoSizes(t, 20_000, func(c capped, keys int) {
		c.box.Sh(`printf 'partitions=50\ncleanup.policy=compact\n' > mnt/t/config
			seq -f 'user-%.0f' $1 > want; sed 's/$/\tv/' want >> mnt/t/append.kv
			ls -U mnt/t/keys | cmp - <(sort want)`, strconv.Itoa(keys))
		c.assertGrowth(32, func() {
			for range 100 {
				_, err := harness.OpenFile(c.T, c.mount.Path("t/keys"), os.O_RDONLY).Readdirnames(1)
				require.NoError(c, err)
			}
		})
	})
}

func TestMemoryBoundOfClosedViews(t *testing.T) {
	atTwoSizes(t, 100, func(c capped, partitions int) {
		c.box.Sh(`echo partitions=$1 > mnt/t/config; seq $1 >> mnt/t/append; cat mnt/t/time/1h`, strconv.Itoa(partitions))
		later := time.Now().Add(time.Hour).UnixMilli()
		// The last 16 views stay whatever their size, and the collector may leave as much again.
		c.assertGrowth(max(96, 2*16*partitions*600>>20), func() {
			for i := range int64(300) {
				_, err := os.Stat(c.mount.Path("t/time", fmt.Sprint(later+i)))
				require.NoError(c, err)
			}
		})
	})
}

func TestMemoryBoundOfStalledFollowers(t *testing.T) {
	atTwoSizes(t, 2, func(c capped, followers int) {
		const partitions, size = 64, 900_000
		c.box.Sh(`echo partitions=$1 > mnt/t/config; for i in $(seq $1); do printf "%0$2d\n" $i; done | dd of=mnt/t/append bs=1M status=none`,
			strconv.Itoa(partitions), strconv.Itoa(size))
		var stalled []*bufio.Reader
		// The collector may leave as much again as the buffers and the started records take.
		c.assertGrowth(2*(128+followers)+64, func() {
			for range followers {
				stalled = append(stalled, bufio.NewReader(harness.OpenFile(c.T, c.mount.Path("t/log.follow"), os.O_RDONLY)))
				_, err := stalled[len(stalled)-1].Peek(1)
				require.NoError(c, err)
			}
		})
		want := c.box.ReadFile("mnt/t/log")
		require.Len(c, want, partitions*(size+1))
		for _, follower := range []*bufio.Reader{stalled[0], stalled[followers-1]} {
			got := make([]byte, len(want))
			_, err := io.ReadFull(follower, got)
			require.NoError(c, err)
			require.True(c, string(got) == want, "a follower goes on where it was")
		}
	})
}

func TestMemoryBoundOfOneLargeRecord(t *testing.T) {
	t.Parallel()
	sizes := []int{10, 99} // a record is at most 100 MiB
	atSizes(t, sizes, func(c capped, mib int) {
		// JSON takes six bytes for each of these.
		c.box.Sh(`echo max.message.bytes=100MiB > mnt/t/config; head -c $1M /dev/zero > mnt/t/append.raw; echo last >> mnt/t/append`, strconv.Itoa(mib))
		for _, view := range []string{"log.jsonl", "log.decoded", "log.jsonl.follow"} {
			c.assertGrowth(32+3*mib, func() { assert.Equal(c, `{"partitio`, c.box.Sh(`head -c 10 mnt/t/$1`, view)) })
		}
		size := strconv.Itoa(6 * mib << 20)
		c.box.Sh(`n=$(wc -c < mnt/t/log.jsonl); ((n > $1)); head -c $n mnt/t/log.jsonl.follow | cmp - mnt/t/log.jsonl`, size)
	})
}

// flat is the garbage collector's slack, in MiB, for work that should leave nothing behind.
const flat = 24

func TestMemoryBoundOfAnEndlessLine(t *testing.T) {
	t.Parallel()
	c := mountCapped(t)
	// Setting the first 4 MiB aside costs the same for any line that long.
	c.box.Try(`head -c 4M /dev/zero | tr '\0' x | cat >> mnt/t/append`)
	c.assertGrowth(flat, func() {
		for _, file := range []string{"append", "append.kv", "append.raw"} {
			result := c.box.Try(`head -c 1G /dev/zero | tr '\0' x | cat >> "$1"`, "mnt/t/"+file)
			assert.Contains(t, result.Stderr, "Message too long")
		}
	})
	assert.Empty(t, c.box.ReadFile("mnt/t/log"))
}

func TestMemoryBoundOfDistinctPaths(t *testing.T) {
	t.Parallel()
	const lookups = 50_000
	c := mountCapped(t)
	c.box.Sh(`seq 10 >> mnt/t/append`)
	held := harness.OpenFile(t, c.mount.Path("t/0/offset/8-"), os.O_RDONLY)
	c.assertGrowth(flat, func() {
		for i := range lookups {
			info, err := os.Stat(c.mount.Path("t/0/offset", "9-"+strconv.Itoa(9+i)))
			require.NoError(t, err)
			require.EqualValues(t, len("10\n"), info.Size())
		}
	})
	// Nodes were dropped, but neither an open file nor a path that the kernel remembers suffers.
	info, err := held.Stat()
	require.NoError(t, err)
	assert.EqualValues(t, len("9\n10\n"), info.Size())
	assert.Equal(t, "10\n", c.box.ReadFile("mnt/t/0/offset/9-9"))
}
