package durability

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

func TestFullDiskIsFreedThroughTheMount(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	newImage(t, box, 24)
	m := box.Mount("disk/data", "mnt", "-X", "segment.bytes=1MiB")
	box.Sh(`mkdir mnt/hog mnt/other; echo first > mnt/other/append`)
	fill := func() {
		t.Helper()
		result := box.Try(`seq -f '%099.0f' 1000000 >> mnt/hog/0/append`)
		require.Contains(t, result.Stderr, "No space left on device")
		box.Try(`cat /dev/zero >> disk/crumbs; sync disk/crumbs; cat /dev/zero >> disk/crumbs`)
		require.Empty(t, box.Sh(`grep -vxm1 '[0-9]\{99\}' mnt/hog/0/log || [ $? = 1 ]`), "a partial record stayed")
	}
	resume := func() {
		t.Helper()
		box.Sh(`seq 200000 >> mnt/other/append; sync mnt/other/append; rm disk/crumbs`)
	}

	fill()
	require.Contains(t, box.Sh(`cat mnt/.topicfs/errors`), "is full")
	box.Sh(`echo retention.bytes=2MiB > mnt/hog/config`)
	resume()

	box.Sh(`echo retention.bytes=-1 > mnt/hog/config`)
	fill()
	m.Restart()
	box.Sh(`echo retention.ms=0 > mnt/hog/config; echo clean > mnt/hog/ctl`)
	resume()

	box.Sh(`echo retention.ms=-1 > mnt/hog/config`)
	fill()
	m.Kill()
	m.Start()
	box.Sh(`echo delete > mnt/hog/ctl`)
	resume()
	require.Equal(t, "600001\n", box.Sh(`wc -l < mnt/other/log`))
}

func TestTenThousandPartitionsUnderALowOpenFileLimit(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	const partitions = 10_000
	harness.Need(t, "fuse")
	box := harness.New(t)
	mount := fmt.Sprintf(`(ulimit -n 1024; topicfs mount --daemon --log-file log %s mnt)`, quickFolder(box))
	box.Sh(fmt.Sprintf(`%s
		mkdir mnt/wide mnt/wide/groups/g
		echo partitions=%d > mnt/wide/config
		seq %d > input
		cat input >> mnt/wide/append
		sort -n mnt/wide/log | cmp - input
		cat mnt/wide/groups/g/pending.jsonl > batch
		cat batch > mnt/wide/groups/g/commit
		topicfs umount mnt`, mount, partitions, 2*partitions))
	box.Sh(mount + `
		sort -n mnt/wide/log | cmp - input
		[ ! -s mnt/wide/groups/g/pending ]`)
	require.Equal(t, partitions, strings.Count(box.Sh(`cat mnt/wide/status.jsonl`), `"end_offset":2,`))
	require.Empty(t, box.Sh(`cat mnt/.topicfs/errors; topicfs umount mnt`))
}

func TestAFullDiskUnderAWideWriteRepeatsNothing(t *testing.T) {
	box := harness.New(t)
	newImage(t, box, 24)
	box.Sh(`head -c 10000000 /dev/zero > disk/filler`)
	box.Mount("disk/data", "mnt", "-X", "num.partitions=8", "-X", "segment.bytes=300000")
	box.Sh(`mkdir mnt/wide; seq -f '%099.0f' 120000 > input`)
	result := box.Try(`LC_ALL=C dd if=input of=mnt/wide/append bs=1000000 oflag=append conv=notrunc 2> report`)
	require.NotZero(t, result.Code)
	box.Sh(`grep -q 'No space left on device' report
		written=$(sed -n 's/ bytes.*copied.*//p' report)
		head -c "$written" input | cmp - <(sort mnt/wide/log)
		rm disk/filler
		tail -c +$((written + 1)) input >> mnt/wide/append
		sort mnt/wide/log | cmp - input
		topicfs check disk/data`)
}

// A shell ignores a failed close, so whatever only a close stores must fail at its write or be stored.
func TestOnAFullDiskWhatACloseStoresFailsEarlierOrIsStored(t *testing.T) {
	box := harness.New(t)
	newImage(t, box, 24)
	m := box.Mount("disk/data", "mnt")
	box.Sh(`mkdir mnt/hog mnt/t mnt/kv; echo cleanup.policy=compact > mnt/kv/config`)
	value := strings.Repeat("v", 20<<10)
	var begun []*os.File
	for _, name := range []string{"t/append", "t/append.raw", "kv/keys/early"} {
		file, err := os.OpenFile(m.Path(name), os.O_WRONLY|os.O_CREATE, 0)
		require.NoError(t, err)
		defer file.Close()
		_, err = file.WriteString(value)
		require.NoError(t, err)
		begun = append(begun, file)
	}
	const fill = `cat /dev/zero >> disk/crumbs; sync disk/crumbs; cat /dev/zero >> disk/crumbs; seq 100000 >> mnt/hog/append`
	box.Try(fill)
	m.Reload()
	for _, file := range begun {
		box.Try(fill)
		require.NoError(t, file.Close())
	}
	require.Equal(t, value+"\n"+value+"\n"+value, box.Sh(`cat mnt/t/log mnt/kv/keys/early`))

	outcomes := box.Sh(`for i in $(seq 12); do
		{ `+fill+`; } 2> /dev/null || true
		v=$i$1
		if echo $v > mnt/kv/keys/k; then [ "$(< mnt/kv/keys/k)" = $v ]; else echo refused; fi
		if : > mnt/kv/keys/empty$i; then [ -e mnt/kv/keys/empty$i ]; else echo refused; fi
		for file in append append.raw; do
			if printf $file$v >> mnt/t/$file; then [ "$(tail -n 1 mnt/t/log)" = $file$v ]; else echo refused; fi
		done
	done 2> /dev/null`, value)
	require.Contains(t, outcomes, "refused", "the disk never filled")
}

func TestIndexesThatAFullDiskLeftShortAreWrittenByTheNextServer(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	newImage(t, box, 24)
	m := box.Mount("disk/data", "mnt", "-X", "segment.bytes=20000")
	box.Sh(`mkdir mnt/t`)
	box.Try(`cat /dev/zero > disk/crumbs; truncate -s -200K disk/crumbs; while echo $(seq 100) >> mnt/t/append; do :; done`)
	m.Reload()
	box.Sh(`rm disk/crumbs`)
	m.Stop()
	box.Sh(`topicfs check disk/data`)
}
