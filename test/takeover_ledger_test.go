package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

const ledgerPartitions = 4

// ledger is a load on a mount, and all that was acknowledged to it.
type ledger struct {
	t       *testing.T
	mount   *harness.Mount
	done    atomic.Bool
	writers sync.WaitGroup

	mu       sync.Mutex
	written  map[string]bool
	receipts map[string]string // a value's partition and offset
}

// ledgerReader is what one reader has seen.
type ledgerReader struct {
	mu     sync.Mutex
	places map[string]string
	next   [ledgerPartitions]int64
	// ends is where it stood the last few times that a read reached the end, oldest first.
	ends    [4][ledgerPartitions]int64
	stopped atomic.Bool
}

func TestReloadsAndCrashesAgreeWithALedger(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "resend")
	rounds := 15
	if harness.Soak() {
		rounds = 1000
	}
	box, mount := harness.MountWithTopic(t, "-X", "segment.bytes=1MiB", "-X", "file.delete.delay.ms=0", "-X", "log.cleaner.backoff.ms=20")
	box.Sh(`mkdir -p mnt/t/{0..3} mnt/kv; printf 'cleanup.policy=compact\nsegment.bytes=4096\n' > mnt/kv/config; echo 0 > mnt/kv/keys/sum`)
	l := &ledger{t: t, mount: mount, written: map[string]bool{}, receipts: map[string]string{}}
	defer l.writers.Wait()
	defer l.done.Store(true)
	follower, tail := l.startReader("log.jsonl.follow"), l.startReader("log.jsonl")
	defer follower.stopped.Store(true)
	defer tail.stopped.Store(true)
	l.repeat(l.splitLines("small", "append", 3, 0))
	l.repeat(l.splitLines("keyed", "append.kv", 40, 0))
	l.repeat(l.splitLines("large", "1/append", 3000, 40*time.Millisecond)) // which is stored in two halves
	l.repeat(l.withReceipts())
	l.repeat(l.rawValues())
	l.repeat(l.cleanBehind(follower, tail))
	l.repeat(l.foldersAndKeys())
	var added atomic.Int64
	l.repeat(l.addUnderLock(&added))
	l.repeat(l.addUnderLock(&added))

	random := rand.New(rand.NewPCG(1, 2))
	for range rounds {
		for _, replace := range []func(){mount.Reload, mount.Crash} {
			time.Sleep(time.Duration(random.Int64N(int64(40 * time.Millisecond))))
			replace()
		}
		if t.Failed() {
			return
		}
	}
	l.done.Store(true)
	l.writers.Wait()
	for name, reader := range map[string]*ledgerReader{"follower": follower, "tail": tail} {
		ends := l.ends()
		harness.Eventually(t, "the "+name, func() bool { return reader.position() == ends || t.Failed() })
		reader.stopped.Store(true)
		require.Equal(t, len(l.written), len(reader.places), name)
		for value := range l.written {
			require.NotEmpty(t, reader.places[value], "the %s lacks %s", name, value)
		}
		for value, place := range l.receipts {
			require.Equal(t, reader.places[value], place, "the receipt of %s", value)
		}
	}
	assert.Contains(t, mount.Log(), "deleted the offsets")
	assert.Equal(t, fmt.Sprintln(added.Load()), box.ReadFile("mnt/kv/keys/sum"))
	assert.Contains(t, box.ReadFile("mnt/.topicfs/metrics"), fmt.Sprintf("topicfs_server_reloads_total %d\n", rounds))
	t.Logf("%d records, %d receipts and %d additions", len(l.written), len(l.receipts), added.Load())
	mount.Stop()
	assert.Contains(t, box.Sh(`topicfs check data`), "no problems")
	assert.NoFileExists(t, box.Path("data/topicfs.unfinished"))
}

// repeat runs a step until the ledger is done. A last call tells it to finish.
func (l *ledger) repeat(step func(i int, last bool) error) {
	l.writers.Go(func() {
		for i, last := 0, false; !last; i++ {
			if last = l.done.Load(); !assert.NoError(l.t, step(i, last)) {
				return
			}
			time.Sleep(200 * time.Microsecond)
		}
	})
}

func (l *ledger) note(value string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.written[value] = true
	return value
}

// splitLines writes so many lines at a time, and leaves each write in mid-line. The padding is not kept in the ledger.
func (l *ledger) splitLines(name, file string, lines int, pause time.Duration) func(int, bool) error {
	writer := harness.OpenFile(l.t, l.mount.Path("t", file), os.O_WRONLY)
	var text []byte
	return func(i int, last bool) error {
		for line := range lines {
			if strings.HasSuffix(file, ".kv") {
				text = fmt.Appendf(text, "k%d\t", line)
			}
			text = fmt.Appendf(text, "%s %80s\n", l.note(fmt.Sprint(name, i, "-", line)), "")
		}
		cut := len(text) - i%90
		if last {
			cut = len(text)
		}
		_, err := writer.Write(text[:cut])
		text = text[cut:]
		time.Sleep(pause + time.Duration(lines)*50*time.Microsecond)
		return err
	}
}

func (l *ledger) withReceipts() func(int, bool) error {
	file := harness.OpenFile(l.t, l.mount.Path("t/append.receipts"), os.O_RDWR)
	return func(i int, _ bool) error {
		values := []string{l.note(fmt.Sprint("receipt", i, "a")), l.note(fmt.Sprint("receipt", i, "b"))}
		if _, err := fmt.Fprintf(file, "%s\n%s\n", values[0], values[1]); err != nil {
			return err
		}
		receipts, err := io.ReadAll(io.MultiReader(io.LimitReader(file, 3), file))
		places := strings.Split(string(receipts), "\n")
		if len(places) != len(values)+1 {
			return fmt.Errorf("the receipts of %v are %q: %w", values, receipts, err)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.receipts[values[0]], l.receipts[values[1]] = places[0], places[1]
		return err
	}
}

// rawValues ends one record with fsync and the next with a close.
func (l *ledger) rawValues() func(int, bool) error {
	return func(int, bool) error {
		file, err := os.OpenFile(l.mount.Path("t/append.raw"), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		for _, end := range []func() error{file.Sync, file.Close} {
			value := l.note(fmt.Sprint("raw", rand.Int64()))
			for piece := range slices.Chunk([]byte(value), 10) {
				if _, err := file.Write(piece); err != nil {
					return err
				}
			}
			if err := end(); err != nil {
				return err
			}
		}
		return nil
	}
}

// foldersAndKeys makes the changes that fail if they are made twice, and appends to a key.
func (l *ledger) foldersAndKeys() func(int, bool) error {
	group, from, to := l.mount.Path("kv/groups/g"), l.mount.Path("kv/keys/from"), l.mount.Path("kv/keys/to")
	return func(int, bool) error {
		for _, step := range []func() error{
			func() error { return os.Mkdir(group, 0o755) },
			func() error { return unix.Rmdir(group) },
			func() error { return os.WriteFile(from, []byte("a"), 0o644) },
			func() error {
				file, err := os.OpenFile(from, os.O_WRONLY|os.O_APPEND, 0)
				if err == nil {
					_, err = file.WriteString("b")
					defer file.Close()
				}
				return err
			},
			func() error { return os.Rename(from, to) },
			func() error {
				if value, err := os.ReadFile(to); err != nil || string(value) != "ab" {
					return fmt.Errorf("the key holds %q: %w", value, err)
				}
				return unix.Unlink(to)
			},
		} {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	}
}

func (l *ledger) addUnderLock(added *atomic.Int64) func(int, bool) error {
	file := harness.OpenFile(l.t, l.mount.Path("kv/keys/sum"), os.O_RDWR)
	flock := func(how int) error {
		for {
			if err := unix.Flock(int(file.Fd()), how); err != unix.EINTR {
				return err
			}
		}
	}
	return func(int, bool) error {
		if err := flock(unix.LOCK_EX); err != nil {
			return err
		}
		var sum int64
		if _, err := fmt.Fscan(io.NewSectionReader(file, 0, 64), &sum); err != nil {
			return err
		}
		if _, err := file.WriteAt(fmt.Appendln(nil, sum+1), 0); err != nil {
			return err
		}
		added.Add(1)
		return flock(unix.LOCK_UN)
	}
}

// cleanBehind deletes what the readers had seen a while ago.
func (l *ledger) cleanBehind(follower, tail *ledgerReader) func(int, bool) error {
	var seen [][2][ledgerPartitions]int64
	return func(i int, _ bool) error {
		time.Sleep(20 * time.Millisecond)
		if seen = append(seen, [2][ledgerPartitions]int64{follower.position(), tail.oldEnd()}); len(seen) < 10 {
			return nil
		}
		partition, old := i%ledgerPartitions, seen[0]
		seen = seen[1:]
		command := fmt.Appendln(nil, "delete-before", min(old[0][partition], old[1][partition]))
		return os.WriteFile(l.mount.Path("t", strconv.Itoa(partition), "ctl"), command, 0)
	}
}

func (l *ledger) ends() (ends [ledgerPartitions]int64) {
	status, err := os.ReadFile(l.mount.Path("t/status"))
	require.NoError(l.t, err)
	for i, row := range strings.Split(strings.TrimSpace(string(status)), "\n")[1:] {
		ends[i], err = strconv.ParseInt(strings.Fields(row)[2], 10, 64)
		require.NoError(l.t, err)
	}
	return ends
}

// startReader reads a view for as long as the mount lasts, as cat or tail -f would.
func (l *ledger) startReader(view string) *ledgerReader {
	r := &ledgerReader{places: map[string]string{}}
	fd, err := unix.Open(l.mount.Path("t", view), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	require.NoError(l.t, err)
	go func() {
		defer unix.Close(fd)
		var text []byte
		for buffer, i := make([]byte, 1<<20), 0; !r.stopped.Load(); i++ {
			size := []int{100, 4096, 1 << 16, 1 << 20}[i%4]
			n, err := unix.Read(fd, buffer[:size])
			switch {
			case err == unix.EINTR:
				continue
			case r.stopped.Load():
				return
			case n == 0:
				time.Sleep(5 * time.Millisecond)
			case !assert.NoError(l.t, err, view):
				return
			}
			text = append(text, buffer[:n]...)
			whole := text[:bytes.LastIndexByte(text, '\n')+1]
			for line := range bytes.Lines(whole) {
				if !assert.NoError(l.t, r.see(line), view) {
					return
				}
			}
			if text = text[len(whole):]; 0 < n && n < size && len(text) == 0 {
				r.noteEnd()
			}
		}
	}()
	return r
}

func (r *ledgerReader) see(line []byte) error {
	var record struct {
		Partition int
		Offset    int64
		Value     string
	}
	if err := json.Unmarshal(line, &record); err != nil {
		return fmt.Errorf("%q: %w", line, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	value := strings.TrimRight(record.Value, " ")
	if record.Offset != r.next[record.Partition] || r.places[value] != "" {
		return fmt.Errorf("%s where offset %d was due; the value was last at %q", line, r.next[record.Partition], r.places[value])
	}
	r.next[record.Partition]++
	r.places[value] = fmt.Sprint(record.Partition, " ", record.Offset)
	return nil
}

func (r *ledgerReader) noteEnd() {
	r.mu.Lock()
	defer r.mu.Unlock()
	copy(r.ends[:], r.ends[1:])
	r.ends[len(r.ends)-1] = r.next
}

// oldEnd is how far a seekable view may be deleted. A takeover can go on only from a place where the view once
// ended, and on a busy machine the reader may be far inside what came after the last one.
func (r *ledgerReader) oldEnd() [ledgerPartitions]int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ends[0]
}

func (r *ledgerReader) position() [ledgerPartitions]int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.next
}
