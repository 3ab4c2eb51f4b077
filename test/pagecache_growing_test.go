package test

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// cachedLines take 2.7 MB, which is enough for a growing view to be cached.
const cachedLines = 400000

// smallReader starts each Python script of these tests. Its cached function opens a view so that it is read through
// the page cache, and fails if it is not.
const smallReader = `
import mmap, os, resource, subprocess, sys, time
LOG = "mnt/t/0/log"
def sh(script): return subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.PIPE).stdout
def replies():
    with open("/proc/%s/io" % open("mnt/.topicfs/server.pid").read().strip()) as io:
        return int(next(line for line in io if line.startswith("syscw")).split()[1])
def rest(fd, size=4096): return b"".join(iter(lambda: os.read(fd, size), b""))
def append(text):
    with open("mnt/t/0/append", "ab", 0) as out: out.write(text)
def awaitReleases():
    # A server answers in order only roughly, so this leaves it some time too.
    time.sleep(0.05); os.stat("mnt/t/status")
def cached(path=LOG):
    for _ in range(20):
        awaitReleases()
        before, fd = replies(), os.open(path, os.O_RDONLY)
        size = len(rest(fd)); os.close(fd)
        if replies() - before < size / 4096 / 4:
            awaitReleases()
            return os.open(path, os.O_RDONLY)
    sys.exit("the view is not cached")
def same(got, want):
    assert got == want, "%d bytes ending in %r, not %d ending in %r" % (len(got), got[-20:], len(want), want[-20:])
text = sh("cat " + LOG)
`

func mountWithLongLog(t *testing.T) (*harness.Box, *harness.Mount) {
	harness.Long(t)
	harness.Need(t, "python3")
	box, mount := harness.MountWithTopic(t)
	box.Sh(`seq $1 >> mnt/t/append`, strconv.Itoa(cachedLines))
	return box, mount
}

func runSmallReader(box *harness.Box, script string) {
	box.WriteFile("reader.py", smallReader+script)
	box.Sh(`python3 reader.py`)
}

func TestSmallBuffersReadAGrowingViewFromThePageCache(t *testing.T) {
	t.Parallel()
	box, mount := mountWithLongLog(t)
	box.Sh(`mkdir mnt/t/1; seq 10 >> mnt/t/1/append`)
	const bySmallReads = `dd if=mnt/$1 bs=4k status=none | cmp - want`
	box.Sh(`cat mnt/t/0/log > want`)
	assert.Greater(t, repliesTo(t, box, mount, bySmallReads, "t/0/log"), 600, "a program's first read is direct")
	for _, view := range []string{"t/0/log", "t/0/log.jsonl", "t/0/log.kv", "t/0/offset/7-", firstPart, "t/log"} {
		for range 3 {
			box.Sh(`seq 1000 >> mnt/t/0/append; cat mnt/$1 > want`, view)
			reads := len(box.ReadFile("want")) / 4096
			assert.Less(t, repliesTo(t, box, mount, bySmallReads, view), reads/4, view)
		}
	}
}

func TestOnlyPlainReadersKeepThePageCache(t *testing.T) {
	t.Parallel()
	box, mount := mountWithLongLog(t)
	isCached := func(script string) bool { return repliesTo(t, box, mount, script+" > /dev/null; sleep 0.05") < 150 }
	const small = `dd if=mnt/t/0/log bs=4k status=none`
	isCached(`dd if=mnt/t/0/log bs=1M status=none`)
	assert.False(t, isCached(small), "after a large buffer")
	assert.True(t, isCached(small))
	isCached(small + " count=1")
	assert.False(t, isCached(small), "after a read that stopped early")

	const redirected = `dd bs=4k status=none < mnt/t/0/log`
	isCached(redirected)
	assert.True(t, isCached(redirected))
	isCached(`cat < mnt/t/0/log`)
	assert.False(t, isCached(redirected), "after the shell opened it for cat")

	const asking = `python3 -c 'if 1:
		import os
		fd = os.open("mnt/t/0/log", os.O_RDONLY)
		while os.read(fd, 4096): os.fstat(fd)'`
	isCached(asking)
	assert.Greater(t, repliesTo(t, box, mount, asking), 1200, "a program that calls fstat on its way")
}

func TestACachedLogCanFeedItsOwnTopic(t *testing.T) {
	t.Parallel()
	harness.Need(t, "mawk")
	for _, reader := range []string{`mawk 1 $L`, `sed -n p $L`, `grep '' < $L`, `cat < $L`, `dd bs=4k status=none < $L`} {
		box, _ := mountWithLongLog(t)
		got := box.Sh(`L=mnt/t/0/log; mawk 1 $L > want; sed -n p $L > /dev/null; wc -l < $L > /dev/null
			stat $L > /dev/null; (while [ ! -e done ] && [ $SECONDS -lt 60 ]; do ls -l mnt/t/0 > /dev/null; done) &
			(ulimit -t 20; eval "$1" >> mnt/t/0/append); touch done; wait
			cat want want | cmp - $L; wc -l < $L`, reader)
		assert.Equal(t, strconv.Itoa(2*cachedLines)+"\n", got, reader)
	}
}

func TestACachedLogEndsOnceAsOfItsOpen(t *testing.T) {
	t.Parallel()
	box, _ := mountWithLongLog(t)
	runSmallReader(box, `
# The end lies within a read, then between two reads, and then also between two pages.
for size, fit in (4096, 0), (1000, 1000), (4096, 4096), (1 << 20, 0):
    if fit:
        line = b"x" * (fit - 1 - len(text) % fit) + b"\n"
        append(line); text += line
    fd = cached()
    append(b"before\n"); sh("stat %s; wc -l %s; tail -n 1 %s" % (LOG, LOG, LOG))
    got = os.read(fd, size)
    append(b"during\n"); sh("stat " + LOG)
    assert os.stat(LOG).st_size == len(text) + 14
    same(got + rest(fd, size), text)
    same(rest(fd, size), b"before\nduring\n")
    append(b"after\n")
    same(rest(fd, size), b"after\n")
    os.close(fd)
    text += b"before\nduring\nafter\n"
`)
}

func TestACachedLogShowsItsOwnProgramTheTrueSize(t *testing.T) {
	t.Parallel()
	box, _ := mountWithLongLog(t)
	runSmallReader(box, `
def grow():
    global text
    append(b"y" * 5000 + b"\n"); text += b"y" * 5000 + b"\n"
def mapped(fd, size): same(mmap.mmap(fd, size, mmap.MAP_SHARED, mmap.PROT_READ)[:], text)
def sent(fd, size):
    out = os.memfd_create("out")
    while os.sendfile(out, fd, os.lseek(out, 0, os.SEEK_CUR), size): pass
    same(os.pread(out, 2 * size, 0), text)

for use in mapped, sent:
    fd = cached(); grow()
    size = os.stat(LOG).st_size
    assert size == len(text)
    use(fd, size); grow()
    use(fd, os.fstat(fd).st_size); os.close(fd)

fd = cached(); grow()
assert os.lseek(fd, 0, os.SEEK_END) == len(text); os.close(fd)

fd = cached(); os.read(fd, 4096); grow()
assert os.lseek(fd, 0, os.SEEK_END) == len(text); os.close(fd)

fd = cached(); grow()
same(os.pread(fd, 10000, len(text) - 6000), text[-6000:]); os.close(fd)

# After an fstat on the way, the read ends at the size that it gave.
fd = cached(); got = os.read(fd, 4096); grow()
assert os.fstat(fd).st_size == len(text)
append(b"later\n")
same(got + rest(fd), text)
same(rest(fd), b"later\n")
`)
}

func TestCachedReadersGetTrueBytesBesideEverybodyElse(t *testing.T) {
	t.Parallel()
	box, _ := mountWithLongLog(t)
	runSmallReader(box, `
os.close(cached())
def repeat(step):
    if pid := os.fork(): return pid
    deadline = time.time() + 60
    while not os.path.exists("done") and time.time() < deadline: step()
    os._exit(0)
def read():
    least = os.stat(LOG).st_size
    fd = os.open(LOG, os.O_RDONLY)
    got = os.read(fd, 4096)
    most = os.stat(LOG).st_size
    time.sleep(0.005)
    waits = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    got += rest(fd); os.close(fd)
    waits = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - waits
    assert least <= len(got) <= most, (least, len(got), most)
    same(got, text + b"xx\n" * ((len(got) - len(text)) // 3))
    return waits < 100 # a direct read waits for each of its 650 requests
tail = subprocess.Popen(["tail", "-f", "-s", "0.01", "-c", "+1", LOG], stdout=open("tailed", "wb"))
others = [repeat(step) for step in (lambda: (append(b"xx\n"), time.sleep(0.0005)), lambda: os.stat(LOG), read, read)]
try:
    assert sum(read() for _ in range(60)) > 10, "too few reads were cached"
finally:
    open("done", "w"); failed = [os.waitpid(pid, 0)[1] for pid in others]
    want, deadline = sh("cat " + LOG), time.time() + 30
    while os.path.getsize("tailed") < len(want) and time.time() < deadline: time.sleep(0.01)
    tail.kill(); tail.wait()
assert not any(failed)
same(open("tailed", "rb").read(), want)
`)
}

func TestTailFollowsACachedLog(t *testing.T) {
	t.Parallel()
	for _, from := range []string{"+1", "1000"} {
		box, _ := mountWithLongLog(t)
		box.Sh(`tail -n +1 mnt/t/0/log > /dev/null; tail -n $1 mnt/t/0/log > want; tail -n +1 mnt/t/0/log > /dev/null`, from)
		want := box.ReadFile("want")
		tail := box.Start(`exec tail -f -s 0.01 -n $1 mnt/t/0/log`, from)
		for i := range 5 {
			harness.Eventually(t, "the new records", func() bool { return tail.Stdout() == want })
			box.Sh(`seq $1 >> mnt/t/append`, strconv.Itoa(1+700*i))
			want += numberedLines(1, 1+700*i)
		}
		harness.Eventually(t, "the last records", func() bool { return tail.Stdout() == want })
		tail.Kill()
	}
}

func TestACachedLogKeepsItsBytesThroughCleaning(t *testing.T) {
	t.Parallel()
	box, _ := mountWithLongLog(t)
	runSmallReader(box, `
fd = cached(); got = os.read(fd, 4096)
sh("echo roll > mnt/t/ctl; echo more >> mnt/t/append; echo delete-before 1 > mnt/t/0/ctl")
same(rest(os.open(LOG, os.O_RDONLY)), text[2:] + b"more\n")
same(got + rest(fd), text)
same(rest(fd), b"more\n"); os.close(fd)

# The log is no shorter after this, so its node stays, and has the pages of other records.
os.close(cached("mnt/t/0/offset/-390000")); awaitReleases()
append(b"a longer line\n")
same(rest(os.open("mnt/t/0/offset/-390000", os.O_RDONLY)), sh("cat %s | tail -n 390000" % LOG))
`)
}

func TestACachedLogKeepsItsBytesThroughCompactionAndPacking(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	harness.Need(t, "python3")
	box, _ := harness.MountWithTopic(t, "-X", "compression.type=zstd")
	box.Sh(`echo cleanup.policy=compact > mnt/t/config; seq 800000 | awk '{print $1 % 400000 "\t" $1}' >> mnt/t/append.kv`)
	runSmallReader(box, `
fd = cached(); got = os.read(fd, 4096)
sh("echo clean > mnt/t/ctl")
compacted = sh("seq 400001 800000")
same(rest(os.open(LOG, os.O_RDONLY)), compacted)
same(got + rest(fd), text); os.close(fd)
same(rest(cached()), compacted)

sh("mkdir mnt/p; seq 400000 >> mnt/p/append; for i in $(seq 20000); do echo $i; done >> mnt/p/append")
text, stored = sh("cat mnt/p/0/log"), lambda: int(sh("jq .bytes mnt/p/0/status.jsonl"))
fd = cached("mnt/p/0/log"); got, before = os.read(fd, 4096), stored()
sh("echo roll > mnt/p/ctl; echo clean > mnt/p/ctl; echo more >> mnt/p/append")
assert stored() < before, "nothing was packed"
same(got + rest(fd), text); os.close(fd)
same(rest(cached("mnt/p/0/log")), text + b"more\n")
`)
}

func TestLocksAndEventsReachACachedLog(t *testing.T) {
	t.Parallel()
	box, _ := mountWithLongLog(t)
	runSmallReader(box, `
import ctypes, fcntl, select
fd, libc = cached(), ctypes.CDLL(None)
events = [libc.inotify_init(), libc.inotify_init()]
assert libc.inotify_add_watch(events[0], b"/proc/self/fd/%d" % fd, 2) > 0
got = os.read(fd, 4096)
assert libc.inotify_add_watch(events[1], LOG.encode(), 2) > 0
fcntl.flock(fd, fcntl.LOCK_EX)
assert subprocess.run(["flock", "-n", LOG, "true"]).returncode == 1
append(b"new\n")
for queue in events: assert select.select([queue], [], [], 30)[0]
same(got + rest(fd), text)
`)
}

func TestACachedLogEndsAsOfItsOpenAfterATakeover(t *testing.T) {
	eachTakeover(t, func(t *testing.T, replace func(*harness.Mount)) {
		box, mount := mountWithLongLog(t)
		box.WriteFile("reader.py", smallReader+`
def takeover(step):
    append(b"new\n"); print(step, flush=True)
    deadline = time.time() + 60
    while not os.path.exists(step) and time.time() < deadline: time.sleep(0.005)
    append(b"new\n"); sh("stat " + LOG)
fd = cached(); takeover("opened")
got = os.read(fd, 4096); takeover("started")
while len(got) < len(text): got += os.read(fd, 4096)
same(got, text); takeover("ended")
same(os.read(fd, 4096), b"")
same(rest(fd), b"new\n" * 6); os.close(fd)
time.sleep(1); cached()
`)
		reader := box.Start(`python3 reader.py`)
		for _, step := range []string{"opened", "started", "ended"} {
			harness.Eventually(t, step, func() bool { return strings.Contains(reader.Stdout(), step) || !reader.Running() })
			replace(mount)
			box.WriteFile(step, "")
		}
		result := reader.Wait()
		assert.Zero(t, result.Code, result.Stderr)
	})
}

func TestASmallReaderGetsEveryRecordUpToADamagedBatch(t *testing.T) {
	t.Parallel()
	box, mount := mountWithLongLog(t)
	const read = `dd if=mnt/t/0/log bs=4k status=none`
	box.Sh(read + ` > /dev/null`)
	require.Less(t, repliesTo(t, box, mount, read+` > /dev/null`), 150)
	box.Sh(`for line in whole spoilt last; do echo $line >> mnt/t/append; done`)
	segment := harness.OpenFile(t, box.Path("data/t-0/00000000000000000000.log"), os.O_WRONLY)
	_, err := segment.WriteAt([]byte("S"), int64(bytes.Index([]byte(box.ReadFile("data/t-0/00000000000000000000.log")), []byte("spoilt"))))
	require.NoError(t, err)
	for range 2 {
		result := box.Try(read)
		assert.Contains(t, result.Stderr, "Input/output error")
		assert.True(t, result.Stdout == numberedLines(1, cachedLines)+"whole\n", "it got %d bytes", len(result.Stdout))
	}
}
