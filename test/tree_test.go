package test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

// numberedLines returns the lines first to last, as seq prints them.
func numberedLines(first, last int) string {
	var text []byte
	for n := first; n <= last; n++ {
		text = append(strconv.AppendInt(text, int64(n), 10), '\n')
	}
	return string(text)
}

func TestRealFilesComeBackEqual(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	box, mount := harness.MountWithTopic(t, "-X", "max.message.bytes=2MiB", "-X", "segment.bytes=2MiB")
	box.Sh(`find -L "$(go env GOROOT)/src" -name '*.go' -type f -print0 | sort -z | xargs -0 cat > sources; echo >> sources`)
	box.Sh(`cat sources >> mnt/t/0/append`)
	segments, err := filepath.Glob(mount.Path("t/0/segments/*.log"))
	require.NoError(t, err)
	assert.Greater(t, len(segments), 20)

	box.Sh(`cmp sources mnt/t/0/log`)
	mount.Restart()
	box.Sh(`cmp sources mnt/t/0/log; head -n 100000 sources | tee more >> mnt/t/0/append`)
	mount.Kill()
	mount.Start()
	box.Sh(`cat sources more | cmp - mnt/t/0/log
		cmp <(tail -n 1000 more) <(tail -n 1000 mnt/t/0/log)
		cmp <(tac more) <(tac mnt/t/0/offset/-100000)
		test "$(cat sources more | wc -c)" = "$(wc -c < mnt/t/0/log)"
		test "$(cat sources more | grep -ac func)" = "$(grep -ac func mnt/t/0/log)"`)
}

func TestWritersNeverMixTheirLines(t *testing.T) {
	t.Parallel()
	const writers, lines = 8, 10_000
	box, _ := harness.MountWithTopic(t, "-X", "segment.bytes=65536")
	// Writes of 997 bytes end in the middle of lines.
	box.Sh(`for w in $(seq $1); do seq -f "$w %g" $2 | dd obs=997 status=none of=mnt/t/0/append & done; wait`,
		strconv.Itoa(writers), strconv.Itoa(lines))
	seen := map[string]int{}
	for line := range strings.Lines(box.ReadFile("mnt/t/0/log")) {
		writer, _, _ := strings.Cut(line, " ")
		seen[writer]++
		require.Equal(t, fmt.Sprintf("%s %d\n", writer, seen[writer]), line)
	}
	require.Len(t, seen, writers)
	for _, count := range seen {
		assert.Equal(t, lines, count)
	}
}

func TestTheNextCommandSeesWhatACloseEnded(t *testing.T) {
	t.Parallel()
	_, mount := harness.MountWithTopic(t)
	for i := range 500 {
		file := []string{"t/0/append", "t/append.raw"}[i%2]
		require.NoError(t, os.WriteFile(mount.Path(file), []byte(strconv.Itoa(i)), 0))
		got, err := os.ReadFile(mount.Path("t/0/offset", strconv.Itoa(i)))
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintln(i), string(got))
	}
}

func TestFsyncEndsARawRecord(t *testing.T) {
	t.Parallel()
	box, mount := harness.MountWithTopic(t)
	file := harness.OpenFile(t, mount.Path("t/append.raw.receipts"), os.O_RDWR)
	for offset, value := range []string{"a\nb", "c"} {
		_, err := file.WriteString(value)
		require.NoError(t, err)
		require.NoError(t, file.Sync())
		receipt, err := io.ReadAll(file)
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintln(0, offset), string(receipt))
		assert.Equal(t, value, box.ReadFile(fmt.Sprintf("mnt/t/0/offset/%d.raw", offset)))
	}
	_, err := file.Seek(10, io.SeekStart)
	assert.ErrorIs(t, err, syscall.ESPIPE, "a sparse cp must not be able to leave bytes out")
}

func TestABadLineGivesAShortCountAndThenItsError(t *testing.T) {
	t.Parallel()
	box, mount := harness.MountWithTopic(t)
	fd, err := unix.Open(mount.Path("t/append.kv"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	good := strings.Repeat("key\tvalue\n", 250_000) // several requests' worth
	n, err := unix.Write(fd, []byte(good+"no tab\nkey\tlater\n"))
	assert.NoError(t, err)
	assert.Equal(t, len(good), n)
	other, err := unix.Dup(fd)
	require.NoError(t, err)
	assert.ErrorIs(t, unix.Close(other), syscall.EINVAL, "for a program that ignores the count")
	_, err = unix.Write(fd, []byte("no tab\nkey\tlater\n"))
	assert.ErrorIs(t, err, syscall.EINVAL)
	_ = unix.Close(fd) // it fails too unless the daemon could see that the error was heard

	assert.True(t, good == box.ReadFile("mnt/t/log.kv"))
	reported := box.ReadFile("mnt/.topicfs/errors")
	assert.Equal(t, 1, strings.Count(reported, "\n"))
	assert.Contains(t, reported, "line 250001")
	assert.NotContains(t, reported, "no tab", "a record's content is never reported")
}

func TestSignalsNeitherRepeatNorLoseRecords(t *testing.T) {
	t.Parallel()
	const records = 2000
	box, mount := harness.MountWithTopic(t)
	file := harness.OpenFile(t, mount.Path("t/0/append"), os.O_WRONLY)
	threads, done := make(chan int), make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread() // or the thread would end, and with it any daemon that it once started
		threads <- unix.Gettid()
		var err error
		for i := 1; i <= records && err == nil; i++ {
			_, err = fmt.Fprintln(file, i)
		}
		done <- err
	}()
	for thread := <-threads; ; {
		select {
		case err := <-done:
			require.NoError(t, err)
			assert.Equal(t, numberedLines(1, records), box.ReadFile("mnt/t/0/log"))
			return
		case <-time.After(50 * time.Microsecond):
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG) // the thread may just have ended
		}
	}
}

func TestMmapAndSendfileGiveTheSameBytes(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	harness.Need(t, "python3")
	box, _ := harness.MountWithTopic(t, "-X", "num.partitions=2")
	box.Sh(`seq 300000 >> mnt/t/append`)
	// A page fault holds its thread, so it is better left to another process than Go's.
	box.WriteFile("copy.py", `import mmap, os, sys
with open(sys.argv[1], "rb") as f, open("mapped", "wb") as mapped, open("sent", "wb") as sent:
    size = os.fstat(f.fileno()).st_size
    mapped.write(mmap.mmap(f.fileno(), 0, getattr(mmap, sys.argv[2]), mmap.PROT_READ))
    while sent.tell() < size and os.sendfile(sent.fileno(), f.fileno(), None, size):
        pass
`)
	kinds := []string{"MAP_PRIVATE"}
	if harness.LinuxIsAtLeast(6, 6) {
		kinds = append(kinds, "MAP_SHARED")
	}
	for _, kind := range kinds {
		for _, path := range []string{"log", "0/log.jsonl", "1/offset/-5", "0/segments/00000000000000000000.log"} {
			box.Sh(`python3 copy.py "$1" "$2"; cmp mapped "$1"; cmp sent "$1"`, "mnt/t/"+path, kind)
		}
	}
}

func TestSegmentsAreReadWithoutTheDaemon(t *testing.T) {
	t.Parallel()
	harness.Need(t, "root")
	box, mount := harness.MountWithTopic(t)
	var disk unix.Statfs_t
	require.NoError(t, unix.Statfs(box.Dir, &disk))
	if !harness.LinuxIsAtLeast(6, 9) || disk.Type == unix.OVERLAYFS_SUPER_MAGIC {
		t.Skip("passthrough needs Linux 6.9, and a data folder that is not on overlayfs")
	}
	box.Sh(`seq 500000 >> mnt/t/append`)
	want := box.ReadFile("data/t-0/00000000000000000000.log")
	before := mount.ServerFigure("io", "wchar")
	assert.True(t, want == box.ReadFile("mnt/t/0/segments/00000000000000000000.log"))
	assert.Less(t, mount.ServerFigure("io", "wchar")-before, len(want)/10)
}

func TestTailPrintsEachRecordOnceThroughCleaning(t *testing.T) {
	t.Parallel()
	const rounds, each = 40, 200
	for policy, config := range map[string]string{
		"retention":  "retention.bytes=4096",
		"compaction": "cleanup.policy=compact",
	} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			box, mount := harness.MountWithTopic(t, "-X", "segment.bytes=2048", "-X", config)
			box.Sh(`printf '0\t0\n' >> mnt/t/0/append.kv`)
			var tails []*harness.Process
			for _, how := range [][]string{{"-f", "t/0/log"}, {"-F", "t/0/log"}, {"-F", "t/log"}} {
				tail := box.StartCmd(exec.Command("tail", "-s", "0.02", "--max-unchanged-stats=1", "-n", "+1", how[0], mount.Path(how[1])))
				harness.Eventually(t, "tail starts", func() bool { return tail.Stdout() != "" })
				tails = append(tails, tail)
			}
			writer := box.Start(`for round in $(seq 0 $(($1 - 1))); do
				seq $((round * $2 + 1)) $((round * $2 + $2)) | awk '{ print $1 % 7 "\t" $1 }' >> mnt/t/0/append.kv
				echo clean > mnt/t/ctl
			done`, strconv.Itoa(rounds), strconv.Itoa(each))
			for writer.Running() {
				box.Sh(`cat mnt/t/0/log | sort -cnu`)
			}
			require.Zero(t, writer.Wait().Code, writer.Stderr())
			require.Less(t, strings.Count(box.ReadFile("mnt/t/0/log"), "\n"), rounds*each/4, "nothing was cleaned")
			for _, tail := range tails {
				harness.Eventually(t, "tail catches up", func() bool { return strings.HasSuffix(tail.Stdout(), fmt.Sprintln(rounds*each)) })
				assert.True(t, numberedLines(0, rounds*each) == tail.Stdout())
				assert.Empty(t, tail.Stderr())
			}
		})
	}
}

func TestCatEndsThoughTheWriterIsFaster(t *testing.T) {
	t.Parallel()
	box, mount := harness.MountWithTopic(t)
	block := []byte(numberedLines(1, 50_000))
	writer := harness.OpenFile(t, mount.Path("t/0/append"), os.O_WRONLY)
	_, err := writer.Write(block)
	require.NoError(t, err)
	cat := exec.Command("cat", mount.Path("t/log"))
	out, err := cat.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cat.Start())
	var got bytes.Buffer
	for range 20 {
		if _, err := io.CopyN(&got, out, 32<<10); err != nil {
			break
		}
		_, err = writer.Write(block)
		require.NoError(t, err)
	}
	require.NoError(t, out.Close())
	assert.NoError(t, cat.Wait())
	assert.True(t, bytes.Equal(block, got.Bytes()))
	assert.Empty(t, box.ReadFile("mnt/.topicfs/errors"))
}

// Others stop waiting at the closes of such a script's children, but must still see its last line.
func TestALastLineIsSeenAfterManyClosesOfItsDescriptor(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	box, _ := harness.MountWithTopic(t)
	box.Sh(`for i in $(seq 20); do
		(printf "line $i"; env true; test -e mnt/t/log; env true) >> mnt/t/append
		[ "$(< mnt/t/0/offset/-1)" = "line $i" ] || exit 1
	done`)
}
