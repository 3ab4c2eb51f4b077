package test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

// daemonFigure reads a "name: number" line from one of the daemon's files in /proc.
func daemonFigure(t *testing.T, mount *harness.Mount, file, name string) int {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", mount.ServerPID(), file))
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(text), name+":")
	var figure int
	_, err = fmt.Sscan(rest, &figure)
	require.NoError(t, err)
	return figure
}

// assertFlatMemory allows for the garbage collector's slack. The race detector's own memory hides ours.
func assertFlatMemory(t *testing.T, mount *harness.Mount, work func()) {
	t.Helper()
	const slackKiB = 24 << 10
	before := daemonFigure(t, mount, "status", "RssAnon")
	work()
	if !harness.Race() {
		assert.Less(t, daemonFigure(t, mount, "status", "RssAnon")-before, slackKiB)
	}
}

func TestAnEndlessLineIsRefusedInFlatMemory(t *testing.T) {
	t.Parallel()
	box, mount := mountWithTopic(t)
	// Setting the first 4 MiB aside costs the same for any line that long.
	box.Try(`head -c 4M /dev/zero | tr '\0' x | cat >> mnt/t/append`)
	assertFlatMemory(t, mount, func() {
		for _, file := range []string{"append", "append.kv", "append.raw"} {
			result := box.Try(`head -c 1G /dev/zero | tr '\0' x | cat >> "$1"`, "mnt/t/"+file)
			assert.Contains(t, result.Stderr, "Message too long")
		}
	})
	assert.Empty(t, box.ReadFile("mnt/t/log"))
}

func TestDistinctPathsLeaveMemoryFlat(t *testing.T) {
	t.Parallel()
	lookups := 50_000
	if harness.Race() {
		lookups = 5000
	}
	box, mount := mountWithTopic(t)
	box.Sh(`seq 10 >> mnt/t/append`)
	held := openInMount(t, mount.Path("t/0/offset/8-"), os.O_RDONLY)
	assertFlatMemory(t, mount, func() {
		for i := range lookups {
			info, err := os.Stat(mount.Path("t/0/offset", "9-"+strconv.Itoa(9+i)))
			require.NoError(t, err)
			require.EqualValues(t, len("10\n"), info.Size())
		}
	})
	// Nodes were dropped, but neither an open file nor a path that the kernel remembers suffers.
	info, err := held.Stat()
	require.NoError(t, err)
	assert.EqualValues(t, len("9\n10\n"), info.Size())
	assert.Equal(t, "10\n", box.ReadFile("mnt/t/0/offset/9-9"))
}

func TestOpenHandlesAreLimited(t *testing.T) {
	const limit = 16384
	var files unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	if files.Cur < limit+1000 {
		t.Skipf("the test needs ulimit -n %d", limit+1000)
	}
	box, mount := mountWithTopic(t)
	var last *os.File
	for range limit {
		last = openInMount(t, mount.Path("t/append"), os.O_RDONLY)
	}
	_, err := os.Open(mount.Path("t/log"))
	assert.ErrorIs(t, err, syscall.ENFILE)
	assert.Contains(t, box.ReadFile("mnt/.topicfs/errors"), "16384 files and folders are open")

	require.NoError(t, last.Close())
	harness.Eventually(t, "a close makes room", func() bool { return os.WriteFile(mount.Path("t/append"), []byte("x\n"), 0) == nil })
}

func TestHeldBytesAreLimited(t *testing.T) {
	const limitMiB, eachMiB = 256, 32
	box, mount := mountWithTopic(t, "-X", "max.message.bytes=64MiB")
	unfinished := []byte(strings.Repeat("x", eachMiB<<20))
	var holders []*os.File
	for range limitMiB / eachMiB {
		file := openInMount(t, mount.Path("t/append"), os.O_WRONLY)
		_, err := file.Write(unfinished)
		require.NoError(t, err)
		holders = append(holders, file)
	}
	assert.ErrorIs(t, os.WriteFile(mount.Path("t/append"), []byte("unfinished"), 0), syscall.EDQUOT)
	assert.NoError(t, os.WriteFile(mount.Path("t/append"), []byte("whole\n"), 0), "whole lines hold nothing")

	receipts := openInMount(t, mount.Path("t/append.receipts"), os.O_RDWR)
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
