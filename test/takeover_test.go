package test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

// eachTakeover runs a test with each of the two ways to replace a server.
func eachTakeover(t *testing.T, test func(t *testing.T, replace func(*harness.Mount))) {
	t.Parallel()
	t.Run("reload", func(t *testing.T) { test(t, (*harness.Mount).Reload) })
	t.Run("crash", func(t *testing.T) { test(t, (*harness.Mount).Crash) })
}

func readRest(t *testing.T, file *os.File) string {
	t.Helper()
	rest, err := io.ReadAll(file)
	require.NoError(t, err, file.Name())
	return string(rest)
}

func TestOpenFilesGoOnWithTheSameBytes(t *testing.T) {
	eachTakeover(t, func(t *testing.T, replace func(*harness.Mount)) {
		box, mount := harness.MountWithTopic(t)
		box.Sh(`cd mnt; mkdir t/1 t/groups/g kv; seq 1000 >> t/append; echo cleanup.policy=compact > kv/config
			for i in $(seq 500); do printf 'a-key-with-a-long-name-%s\tv\n' $i; done >> kv/append.kv
			echo old > kv/keys/k; echo bogus > t/ctl || true`)
		want, files := map[string]string{}, map[string]*os.File{}
		for _, path := range []string{
			"t/log", "t/log.jsonl", "t/0/offset/-10", "t/time/-1h", "t/groups/g/pending", "t/status", "t/groups/g/offsets",
			"t/0/parts/00000000000000000000.txt", "kv/keys/k",
		} {
			files[path] = harness.OpenFile(t, mount.Path(path), os.O_RDONLY)
			want[path] = box.ReadFile(mount.Path(path))
			_, err := io.ReadFull(files[path], make([]byte, 3))
			require.NoError(t, err)
		}
		segment := harness.OpenFile(t, mount.Path("t/0/segments/00000000000000000000.log"), os.O_RDONLY)
		errors := harness.OpenFile(t, mount.Path(".topicfs/errors"), os.O_RDONLY)
		keys := harness.OpenFile(t, mount.Path("kv/keys"), os.O_RDONLY)
		names, err := keys.Readdirnames(10)
		require.NoError(t, err)
		box.Sh(`cd mnt; seq 5 >> t/append; echo '0 99' > t/groups/g/commit; echo new > kv/keys/k; rm kv/keys/a-key-with-a-long-name-1*`)
		replace(mount)
		replace(mount)
		for path, file := range files {
			assert.Equal(t, want[path][3:], readRest(t, file), path)
		}
		assert.Len(t, readRest(t, files["t/log"]), len(numberedLines(1, 5)), "after its one end of file, a view grows")
		assert.Equal(t, box.ReadFile(segment.Name()), readRest(t, segment), "a segment is open twice")
		assert.Contains(t, readRest(t, errors), "this is not a command")
		rest, err := keys.Readdirnames(0)
		require.NoError(t, err)
		names = append(names, rest...)
		assert.Subset(t, names, strings.Fields(box.Sh(`ls mnt/kv/keys`)), "a removed key may be left out, but no other")
		assert.IsIncreasing(t, names, "no name comes twice")
	})
}

func TestWritersKeepTheirLinesErrorsAndLocks(t *testing.T) {
	eachTakeover(t, func(t *testing.T, replace func(*harness.Mount)) {
		box, mount := harness.MountWithTopic(t)
		box.Sh(`mkdir mnt/kv; echo cleanup.policy=compact > mnt/kv/config`)
		begin := func(path, text string) *os.File {
			file := harness.OpenFile(t, mount.Path(path), os.O_RDWR|os.O_CREATE)
			_, _ = file.WriteString(text) // one of them is meant to fail
			return file
		}
		line, value, key, setting := begin("t/append.receipts", "one\ntw"), begin("t/append.raw", "thr"), begin("kv/keys/a", "fo"), begin("t/config", "retention.ms=1")
		failed := begin("t/append.kv", "no tab\n")
		require.NoError(t, os.Rename(mount.Path("kv/keys/a"), mount.Path("kv/keys/b")))
		require.NoError(t, unix.Flock(int(line.Fd()), unix.LOCK_EX))
		waiter := box.Start(`flock mnt/t/append.receipts cat mnt/t/log`)
		replace(mount)
		assert.Equal(t, 1, box.Try(`flock --nonblock mnt/t/append.receipts true`).Code)
		_, err := failed.WriteString("no tab\n")
		require.NoError(t, err, "a line that is offered again is passed over")
		for _, end := range []struct {
			file *os.File
			text string
		}{{line, "o\n"}, {value, "ee"}, {key, "ur"}, {setting, "234567\n"}} {
			_, err := end.file.WriteString(end.text)
			require.NoError(t, err)
			require.NoError(t, end.file.Sync())
		}
		assert.Equal(t, "0 0\n0 1\n", readRest(t, line))
		require.NoError(t, line.Close())
		assert.Equal(t, "one\ntwo\nthree\n", waiter.Wait().Stdout)
		assert.Equal(t, "b\nfourretention.ms=1234567\n", box.Sh(`ls mnt/kv/keys; cat mnt/kv/keys/b; grep ^retention.ms mnt/t/config`))
	})
}

func TestAViewThatCleaningChangedGivesESTALEAndNeverOtherBytes(t *testing.T) {
	eachTakeover(t, func(t *testing.T, replace func(*harness.Mount)) {
		box, mount := harness.MountWithTopic(t)
		box.Sh(`echo cleanup.policy=compact > mnt/t/config; printf 'a\t1\nb\t2\na\t3\n' >> mnt/t/append.kv`)
		view, follower := harness.OpenFile(t, mount.Path("t/log"), os.O_RDONLY), harness.OpenFile(t, mount.Path("t/0/offset/0-.follow"), os.O_RDONLY)
		require.Equal(t, "1\n2\n3\n", readRest(t, view))
		box.Sh(`printf 'c\t4\n' >> mnt/t/append.kv; stat mnt/t/log; echo clean > mnt/t/ctl; echo delete-before 2 > mnt/t/0/ctl`)
		replace(mount)
		// It stands at the end as of its open, so the new server gives that end of file once more.
		assert.Equal(t, "4\n", readRest(t, view)+readRest(t, view), "what follows the change")
		_, err := view.ReadAt(make([]byte, 2), 0)
		require.ErrorIs(t, err, syscall.ESTALE)
		_, err = follower.Read(make([]byte, 2))
		require.ErrorIs(t, err, syscall.ESTALE)
		assert.Equal(t, "3\n4\n", box.ReadFile("mnt/t/log"))
	})
}

func TestFoldersWatchesBindMountsAndMetricsGoOn(t *testing.T) {
	harness.Need(t, "resend", "inotifywait", "curl")
	t.Parallel()
	assert.Equal(t, "a\nb\n/mnt/t/0\na\nb\ntopicfs_server_reloads_total 1\ntopicfs_server_restarts_total 1\n", inOwnMachine(t, harness.New(t), `
		topicfs mount --daemon data mnt --metrics-listen 127.0.0.1:0 --log-file log 2> /dev/null
		mkdir mnt/t bound; echo a >> mnt/t/append; mkfifo go
		unshare --mount sh -c 'mount --bind mnt/t bound; umount --lazy mnt; : > bound.ready; read _ < go; cat bound/log' > in-namespace & other=$!
		inotifywait --timeout 100 --monitor mnt/t/log > events 2> watching &
		until grep -q established watching && test -e bound.ready; do sleep 0.01; done
		top=$PWD; cd mnt/t/0
		topicfs reload ../..; kill -9 $(< ../../.topicfs/server.pid)
		stat log > /dev/null; sleep 0.1; before=$(wc -l < $top/events)
		echo b >> append; cat log; /bin/pwd | sed "s|$top||"
		cd $top; timeout 100 sh -c "until [ \$(wc -l < events) -gt $before ]; do sleep 0.01; done"
		echo > go; wait $other; cat in-namespace
		curl --silent --noproxy '*' $(grep -o 'http://.*' log) | grep ^topicfs_server_
		topicfs umount mnt`))
}

func TestReloadTakesTheNewBinaryAndSettingsOrLeavesTheOld(t *testing.T) {
	harness.Need(t, "fuse", "resend")
	t.Parallel()
	box := harness.New(t)
	assert.Equal(t, `broken settings 1 same
no binary 1 same
not topicfs 1 same
no program 1 same
after a crash: retention.ms=1000000 num.partitions=3
after a reload: retention.ms=2000000 num.partitions=3
new
whole line
`, box.Sh(`
		ln -s "$1" bin; echo retention.ms=1000000 > settings
		./bin mount --daemon data mnt --config settings --config <(echo num.partitions=3) 2> /dev/null
		mkdir mnt/t; exec 3>> mnt/t/append; printf whole >&3
		refused() {
			old=$(< mnt/.topicfs/server.pid) status=0
			topicfs reload mnt 2> reason || status=$?
			grep -q "$2" reason; echo "$1 $status $([ $old = $(< mnt/.topicfs/server.pid) ] && echo same)"
		}
		shown() { echo $(grep ^retention.ms mnt/.topicfs/config) $(grep ^num.partitions mnt/.topicfs/config); }
		echo retention.ms=soon > settings; refused 'broken settings' 'settings:1: retention.ms'
		rm bin; refused 'no binary' 'no such file'
		ln -s /bin/true bin; refused 'not topicfs' 'the old one goes on'
		ln -sf settings bin; refused 'no program' 'cannot run'
		kill -9 $(< mnt/.topicfs/server.pid); echo "after a crash: $(shown)"
		cp "$1" new; ln -sf new bin; echo retention.ms=2000000 > settings
		topicfs reload mnt; echo "after a reload: $(shown)"
		rm bin; kill -9 $(< mnt/.topicfs/server.pid); basename $(readlink /proc/$(< mnt/.topicfs/server.pid)/exe)
		echo ' line' >&3; cat mnt/t/log; topicfs umount mnt`, box.Binary()))
}

func TestAStateOfALaterVersionIsRefused(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	box, mount := harness.MountWithTopic(t)
	setVersion := func(version int) {
		box.Sh(`state=$(find /proc/$1/fd -lname '/memfd:topicfs-state*'); printf "\\$2" | dd of=$state bs=1 seek=16 conv=notrunc status=none`,
			fmt.Sprint(mount.PID()), fmt.Sprint(version))
	}
	server := mount.ServerPID()
	setVersion(7)
	result := box.Try(`topicfs reload mnt`)
	assert.Equal(t, 1, result.Code)
	assert.Contains(t, result.Stderr, "has version 7")
	assert.Equal(t, server, mount.ServerPID())
}

func TestCallersFailOnceNoServerCanTakeOver(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "resend")
	t.Parallel()
	box, mount := harness.MountWithTopic(t)
	writer := harness.OpenFile(t, mount.Path("t/append"), os.O_WRONLY)
	server := mount.ServerPID()
	require.NoError(t, os.Rename(box.Path("data"), box.Path("moved")))
	require.NoError(t, unix.Kill(server, unix.SIGKILL))
	harness.Eventually(t, "the server's end", func() bool { return unix.Kill(server, 0) != nil })
	_, err := writer.WriteString("x\n")
	require.Error(t, err)
	result := mount.Wait()
	assert.Equal(t, 1, result.Code)
	assert.Equal(t, 5, strings.Count(result.Stderr, "the next one could not take over"), result.Stderr)
	assert.NoDirExists(t, box.Path("data"))
}

// The kernel's notifications wait for pages, so a server that is killed among them cannot exit by itself.
func TestACrashUnderMappedReadersIsSurvived(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "resend", "python3")
	t.Parallel()
	box, mount := harness.MountWithTopic(t)
	writer := box.Start(`i=0; until [ -e stop ]; do echo $((i++)) END; sleep 0.001; done >> mnt/t/append`)
	// A reader looks at the pages in which the log has ended lately. Reading all of it each time would make each
	// round longer than the last, without end on a slow machine.
	const reader = `
import mmap, os
seen = 0
while not os.path.exists("stop"):
    with open("mnt/t/log", "rb") as log:
        for turn in range(50):
            if size := os.fstat(log.fileno()).st_size:
                with mmap.mmap(log.fileno(), size, mmap.MAP_PRIVATE, mmap.PROT_READ) as mapped:
                    assert mapped[-4:] == b"END\n" and mapped.find(b"\0", max(seen - mmap.PAGESIZE, 0)) < 0
                seen = size
            if turn % 5 == 0:
                os.write(1, b".")
`
	readers := []*harness.Process{box.Start(`python3 -c "$1"`, reader), box.Start(`python3 -c "$1"`, reader)}
	kills := 15
	if harness.Soak() {
		kills = 300
	}
	for range kills {
		// The keeper gives up on servers that keep dying before they have answered what was left.
		for _, reader := range readers {
			before := len(reader.Stdout())
			harness.Eventually(t, "a reader to go on", func() bool { return len(reader.Stdout()) > before+1 || !reader.Running() })
		}
		box.Sh(`sleep 0.03`)
		mount.Crash()
	}
	box.WriteFile("stop", "")
	for _, process := range append(readers, writer) {
		result := process.Wait()
		assert.Zero(t, result.Code, result.Stderr)
	}
}

func TestKernelOptionsAndStrayFiles(t *testing.T) {
	t.Parallel()
	box, mount := harness.MountWithTopic(t, "--kernel-option", "sync", "--kernel-option", "nosymfollow", "--kernel-option", "context=a:b:c:s0")
	writer := harness.OpenFile(t, mount.Path("t/append"), os.O_WRONLY)
	_, err := writer.WriteString("a\n")
	require.NoError(t, err)
	assert.Contains(t, box.ReadFile("mnt/.topicfs/metrics"), "topicfs_sync_seconds_count 1\n", "sync makes each write durable")
	mount.Stop()
	box.Sh(`echo late >> mnt/messages`)
	assert.Contains(t, box.Try(`topicfs mount data mnt`).Stderr, `would hide "messages"; a program may have written there`)
}
