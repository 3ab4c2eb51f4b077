package test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

const firstPart = "t/0/parts/00000000000000000000.txt"

// repliesTo counts the server's write calls during a script. Each reply takes one.
func repliesTo(t *testing.T, box *harness.Box, mount *harness.Mount, script string, args ...string) int {
	before := mount.ServerFigure("io", "syscw")
	box.Sh(script, args...)
	return mount.ServerFigure("io", "syscw") - before
}

func TestAClosedViewIsReadAgainFromThePageCache(t *testing.T) {
	t.Parallel()
	box, mount := harness.MountWithTopic(t)
	box.Sh(`seq 400000 | tee want >> mnt/t/append; echo roll > mnt/t/ctl; echo more >> mnt/t/append`)
	const bySmallReads = `dd if=mnt/$1 bs=4k status=none | cmp - want`
	for _, view := range []string{"t/0/offset/0-399999", firstPart} {
		first := repliesTo(t, box, mount, bySmallReads, view)
		assert.Greater(t, first, 600, view)
		assert.Less(t, repliesTo(t, box, mount, bySmallReads, view), first/10, view)
	}
}

func TestCachedPagesNeverStandInForOtherRecords(t *testing.T) {
	t.Parallel()
	box, _ := harness.MountWithTopic(t)
	box.Sh(`twice() { for _ in 1 2; do dd if=mnt/$1 bs=4k status=none | cmp - want; done; }
		printf 'cleanup.policy=compact,delete\nfile.delete.delay.ms=0\n' > mnt/t/config
		seq 100000 | sed 's/.*/&\t&/' >> mnt/t/append.kv
		seq 100000 > want; twice $1

		# The newest part grows until it is closed.
		printf 'last\t100001\n' >> mnt/t/append.kv; echo roll > mnt/t/ctl
		seq 100001 > want; twice $1; twice t/0/offset/0-100000

		seq 50000 | sed 's/.*/&\tnew/' >> mnt/t/append.kv; printf 'roll\nclean\n' > mnt/t/ctl
		seq 50001 100001 > want; twice t/0/offset/0-100000
		cat mnt/t/0/parts/* | cmp - mnt/t/log

		echo delete-before 60000 > mnt/t/0/ctl
		seq 60001 100001 > want; twice t/0/offset/0-100000

		echo delete > mnt/t/ctl; mkdir mnt/t
		seq 2 100002 | tee want >> mnt/t/append; echo roll > mnt/t/ctl; twice t/0/offset/0-100000; twice $1`, firstPart)
}

func TestACachedViewOutlivesItsServer(t *testing.T) {
	eachTakeover(t, func(t *testing.T, replace func(*harness.Mount)) {
		box, mount := harness.MountWithTopic(t)
		box.Sh(`seq 200000 >> mnt/t/append; cat mnt/t/0/offset/0-199999 > /dev/null`)
		cached := harness.OpenFile(t, mount.Path("t/0/offset/0-199999"), os.O_RDONLY)
		_, err := cached.Read(make([]byte, len("1\n")))
		require.NoError(t, err)
		replace(mount)
		assert.True(t, readRest(t, cached) == numberedLines(2, 200000), "the bytes differ")
	})
}

func TestReadingAKeyTakesFiveRequests(t *testing.T) {
	t.Parallel()
	box, mount := harness.MountWithTopic(t)
	box.Sh(`echo cleanup.policy=compact > mnt/t/config; echo value > mnt/t/keys/k`)
	// Names and modes that time out meanwhile add a few.
	assert.Less(t, repliesTo(t, box, mount, `for _ in $(seq 100); do [ "$(cat mnt/t/keys/k)" = value ]; done`), 600)

	assert.Equal(t, "6\n2\nv2\n", box.Sh(`stat -c %s mnt/t/keys/k; printf 'k\tv2\n' >> mnt/t/append.kv; stat -c %s mnt/t/keys/k; cat mnt/t/keys/k; echo`))
	box.Sh(`echo cleanup.policy=delete > mnt/t/config; test ! -e mnt/t/keys; test ! -e mnt/t/keys/k
		echo cleanup.policy=compact > mnt/t/config; test -e mnt/t/keys/k`)
}
