package test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

// cliff is a mount whose server would die if it took over 1 GB.
type cliff struct {
	*testing.T
	box   *harness.Box
	mount *harness.Mount
}

// atTwoSizes runs a test at a size and at ten times that. In a soak both are ten times as large again.
func atTwoSizes(t *testing.T, size int, test func(c cliff, size int)) {
	t.Parallel()
	if harness.Soak() {
		size *= 10
	}
	sizes := []int{size, 10 * size}
	if harness.Race() {
		sizes = sizes[:1]
	}
	atSizes(t, sizes, test)
}

func atSizes(t *testing.T, sizes []int, test func(c cliff, size int)) {
	for _, size := range sizes {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			box, mount := mountWithTopic(t)
			server := mount.ServerPID()
			if !harness.Race() { // the race detector's own memory hides ours
				require.NoError(t, unix.Prlimit(server, unix.RLIMIT_DATA, &unix.Rlimit{Cur: 1e9, Max: 1e9}, nil))
			}
			test(cliff{t, box, mount}, size)
			require.Equal(t, server, mount.ServerPID(), "the server was replaced")
		})
	}
}

// assertGrowth checks how many MiB some work adds to the server's memory.
func (c cliff) assertGrowth(limit int, work func()) {
	c.Helper()
	before := daemonFigure(c.T, c.mount, "status", "RssAnon")
	work()
	growth := (daemonFigure(c.T, c.mount, "status", "RssAnon") - before) >> 10
	c.Logf("memory grew by %d MiB", growth)
	if !harness.Race() {
		assert.Less(c, growth, limit)
	}
}

func TestCliffOfAWideMerge(t *testing.T) {
	atTwoSizes(t, 50, func(c cliff, partitions int) {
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
			before := daemonFigure(c.T, c.mount, "io", "rchar")
			c.assertGrowth(160, func() {
				c.box.Sh(`head -n $2 mnt/t/$1 | cmp - <(seq -f %07.0f $2)`, view, strconv.Itoa(records))
			})
			times := float64(daemonFigure(c.T, c.mount, "io", "rchar")-before) / float64(stored)
			c.Logf("%s read the stored bytes %.1f times", view, times)
			assert.Less(c, times, 8.0, view)
		}
	})
}

func TestCliffOfOpenListings(t *testing.T) {
	atTwoSizes(t, 20_000, func(c cliff, keys int) {
		c.box.Sh(`printf 'partitions=50\ncleanup.policy=compact\n' > mnt/t/config
			seq -f 'user-%.0f' $1 > want; sed 's/$/\tv/' want >> mnt/t/append.kv
			ls -U mnt/t/keys | cmp - <(sort want)`, strconv.Itoa(keys))
		c.assertGrowth(32, func() {
			for range 100 {
				_, err := openInMount(c.T, c.mount.Path("t/keys"), os.O_RDONLY).Readdirnames(1)
				require.NoError(c, err)
			}
		})
	})
}

func TestCliffOfClosedViews(t *testing.T) {
	atTwoSizes(t, 100, func(c cliff, partitions int) {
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

func TestCliffOfStalledFollowers(t *testing.T) {
	atTwoSizes(t, 2, func(c cliff, followers int) {
		const partitions, size = 64, 900_000
		c.box.Sh(`echo partitions=$1 > mnt/t/config; for i in $(seq $1); do printf "%0$2d\n" $i; done | dd of=mnt/t/append bs=1M status=none`,
			strconv.Itoa(partitions), strconv.Itoa(size))
		var stalled []*bufio.Reader
		// The collector may leave as much again as the buffers and the started records take.
		c.assertGrowth(2*(128+followers)+64, func() {
			for range followers {
				stalled = append(stalled, bufio.NewReader(openInMount(c.T, c.mount.Path("t/log.follow"), os.O_RDONLY)))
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

func TestCliffOfOneLargeRecord(t *testing.T) {
	t.Parallel()
	sizes := []int{10, 99} // a record is at most 100 MiB
	if harness.Race() {
		sizes = []int{3}
	}
	atSizes(t, sizes, func(c cliff, mib int) {
		// JSON takes six bytes for each of these.
		c.box.Sh(`echo max.message.bytes=100MiB > mnt/t/config; head -c $1M /dev/zero > mnt/t/append.raw; echo last >> mnt/t/append`, strconv.Itoa(mib))
		for _, view := range []string{"log.jsonl", "log.decoded", "log.jsonl.follow"} {
			c.assertGrowth(32+3*mib, func() { assert.Equal(c, `{"partitio`, c.box.Sh(`head -c 10 mnt/t/$1`, view)) })
		}
		size := strconv.Itoa(6 * mib << 20)
		c.box.Sh(`n=$(wc -c < mnt/t/log.jsonl); ((n > $1)); head -c $n mnt/t/log.jsonl.follow | cmp - mnt/t/log.jsonl`, size)
	})
}

func TestAFollowerInsideALargeRecordOutlivesItsServer(t *testing.T) {
	t.Parallel()
	box, mount := mountWithTopic(t)
	box.Sh(`printf 'max.message.bytes=8MiB\npartitions=2\n' > mnt/t/config
		echo first >> mnt/t/0/append; seq 500000 > mnt/t/1/append.raw; echo last >> mnt/t/1/append`)
	want := box.ReadFile("mnt/t/log.jsonl")
	follower, got := openInMount(t, mount.Path("t/log.jsonl.follow"), os.O_RDONLY), make([]byte, len(want))
	for i, piece := range slices.Collect(slices.Chunk(got, len(got)/4+1)) {
		if i > 0 {
			mount.Reload()
		}
		_, err := io.ReadFull(follower, piece)
		require.NoError(t, err)
	}
	require.True(t, string(got) == want, "the follower's bytes differ")
}

func TestKeysCanBeListedFromAnyPosition(t *testing.T) {
	t.Parallel()
	box, _ := mountWithTopic(t)
	box.Sh(`echo cleanup.policy=compact > mnt/t/config
		{ seq -f 'a%04.0f' 3000; seq -f 'b%0300.0f' 3000; seq -f 'c/%04.0f' 3000; } | sed 's/$/\tv/' >> mnt/t/append.kv`)
	assert.Equal(t, "6002 a1999 c%2F0002 .\n", box.Sh(`perl -e '
		opendir(D, "mnt/t/keys"); my @at; do { push @at, telldir(D) } while (defined readdir(D));
		print $#at, map({ seekdir(D, $at[$_]); " " . readdir(D) } 2000, 3003, 0), "\n"'`))
}

// Others stop waiting at the closes of such a script's children, but must still see its last line.
func TestALastLineIsSeenAfterManyClosesOfItsDescriptor(t *testing.T) {
	t.Parallel()
	box, _ := mountWithTopic(t)
	box.Sh(`for i in $(seq 20); do
		(printf "line $i"; env true; test -e mnt/t/log; env true) >> mnt/t/append
		[ "$(< mnt/t/0/offset/-1)" = "line $i" ] || exit 1
	done`)
}

func TestNoUserUsesUpAnothersBudget(t *testing.T) {
	t.Parallel()
	harness.Need(t, "root", "setpriv")
	box := harness.New(t)
	box.Mount("data", "mnt", "--allow-other")
	box.Sh(`mkdir -m 777 mnt/t mnt/logs; echo cleanup.policy=compact > mnt/t/config; head -c 1000000 /dev/zero > mnt/t/keys/k; seq 500000 > in`)
	const as = `setpriv --reuid $1 --regid $1 --clear-groups bash -c "$2"`
	hog := box.Start(as, "1001", `for way in '<' '>>'; do
		for ((n = 0; n < 300; n++)); do eval "exec {fd}$way mnt/t/keys/k" || break; done; echo $n; done; exec sleep 600`)
	harness.Eventually(t, "the hog's counts", func() bool { return strings.Count(hog.Stdout(), "\n") == 2 })
	assert.Equal(t, "134\n134\n", hog.Stdout(), "half of each budget")
	assert.Contains(t, hog.Stderr(), "Disk quota exceeded")
	assert.Equal(t, "500001\n1000000\n", box.Sh(as, "1002",
		`cat in >> mnt/logs/append && printf value > mnt/logs/append.raw && wc -l < mnt/logs/log && cat mnt/t/keys/k | wc -c`))
}
