package test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

func TestOpenHandlesAreLimited(t *testing.T) {
	harness.Long(t)
	const limit = 16384
	var files unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	if files.Cur < limit+1000 {
		t.Skipf("the test needs ulimit -n %d", limit+1000)
	}
	box, mount := harness.MountWithTopic(t)
	var last *os.File
	for range limit {
		last = harness.OpenFile(t, mount.Path("t/append"), os.O_RDONLY)
	}
	_, err := os.Open(mount.Path("t/log"))
	assert.ErrorIs(t, err, syscall.ENFILE)
	assert.Contains(t, box.ReadFile("mnt/.topicfs/errors"), "16384 files and folders are open")

	require.NoError(t, last.Close())
	harness.Eventually(t, "a close makes room", func() bool { return os.WriteFile(mount.Path("t/append"), []byte("x\n"), 0) == nil })
}

func TestHeldBytesAreLimited(t *testing.T) {
	harness.Long(t)
	const limitMiB, eachMiB = 256, 32
	box, mount := harness.MountWithTopic(t, "-X", "max.message.bytes=64MiB")
	unfinished := []byte(strings.Repeat("x", eachMiB<<20))
	var holders []*os.File
	for range limitMiB / eachMiB {
		file := harness.OpenFile(t, mount.Path("t/append"), os.O_WRONLY)
		_, err := file.Write(unfinished)
		require.NoError(t, err)
		holders = append(holders, file)
	}
	assert.ErrorIs(t, os.WriteFile(mount.Path("t/append"), []byte("unfinished"), 0), syscall.EDQUOT)
	assert.NoError(t, os.WriteFile(mount.Path("t/append"), []byte("whole\n"), 0), "whole lines hold nothing")

	receipts := harness.OpenFile(t, mount.Path("t/append.receipts"), os.O_RDWR)
	_, err := receipts.WriteString("first\n")
	require.NoError(t, err)
	_, err = receipts.WriteString("refused\n")
	assert.ErrorIs(t, err, syscall.EDQUOT)
	_, err = receipts.Read(make([]byte, 100))
	require.NoError(t, err)
	_, err = receipts.WriteString("second\n")
	assert.NoError(t, err)
	assert.Equal(t, "whole\nfirst\nsecond\n", box.ReadFile("mnt/t/log"))

	_, err = holders[0].WriteString("\n")
	require.NoError(t, err)
	assert.NoError(t, os.WriteFile(mount.Path("t/append"), []byte("unfinished"), 0))
	require.NoError(t, os.WriteFile(mount.Path("t", "ctl"), []byte("delete\n"), 0), "so that the rest need not be stored")
}

func TestEchoFailsOnAFullDisk(t *testing.T) {
	t.Parallel()
	harness.Need(t, "root")
	box := harness.New(t)
	box.Sh(`mkdir disk; mount -t tmpfs -o size=96m tmpfs disk`)
	box.Mount("disk/data", "mnt")
	box.Sh(`mkdir mnt/t; echo kept >> mnt/t/append; cat /dev/zero > disk/filler || :`)
	result := box.Try(`line=$(printf %09000d 0); for i in $(seq 20000); do echo $line >> mnt/t/0/append || exit 7; done`)
	assert.Equal(t, 7, result.Code)
	assert.Contains(t, result.Stderr, "echo: write error: No space left on device")
	assert.Equal(t, "kept\nresumed\n", box.Sh(`rm disk/filler; echo resumed >> mnt/t/append; grep -v '^0\{9000\}$' mnt/t/log`))
}

func TestNoUserUsesUpAnothersBudget(t *testing.T) {
	t.Parallel()
	harness.Long(t)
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

func TestReceiptsAreChargedAsSoonAsTheyExist(t *testing.T) {
	t.Parallel()
	box, _ := harness.MountWithTopic(t)
	const held = `sed -n 's/^topicfs_memory_held_bytes{pool="writers"} //p' mnt/.topicfs/metrics`
	assert.Equal(t, "400\n", box.Sh(`exec 3<> mnt/t/append.receipts; seq 82 | dd bs=1M iflag=fullblock status=none >&3; `+held))
}
