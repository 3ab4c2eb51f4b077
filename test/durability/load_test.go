package durability

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

const (
	retainedBytes = 200_000
	tableKeys     = 97
)

// busyFlags keep rolls, retention, compaction and purging going all the time.
func busyFlags() []string {
	return []string{
		"-X", "segment.bytes=32768", "-X", fmt.Sprint("retention.bytes=", retainedBytes), "-X", "file.delete.delay.ms=0",
		"-X", "log.retention.check.interval.ms=10", "-X", "log.cleaner.backoff.ms=10",
		"-X", "min.cleanable.dirty.ratio=0", "-X", "delete.retention.ms=0",
	}
}

func quickOrSoak(quick, soak int) int {
	if harness.Soak() {
		return soak
	}
	return quick
}

// progress is how far one writer has got, in its log and with its group.
type progress struct{ end, commit int64 }

// writer is the only one to write to its partition. So it knows each record's
// offset, and makes the record from it.
type writer struct {
	topic     string
	partition int
	next      int64

	acknowledged, durable atomic.Pointer[progress]
}

func (w *writer) path(m *harness.Mount, name string) string {
	return m.Path(w.topic, strconv.Itoa(w.partition), name)
}

// record returns a key and a value, which is nil for a tombstone. The keys slowly
// change, so that a deleted one that came back would not be overwritten at once.
func (w *writer) record(offset int64) (key string, value *string) {
	const offsetsPerEra = 1000
	key = fmt.Sprintf("k%d.%d", offset/offsetsPerEra%8, offset%tableKeys)
	if offset%11 == 0 {
		return key, nil
	}
	text := fmt.Sprintf("%s/%d@%d%s", w.topic, w.partition, offset, strings.Repeat(".", int(offset%200)))
	return key, &text
}

type line struct {
	Offset *int64  `json:"offset,omitempty"`
	Key    string  `json:"key"`
	Value  *string `json:"value"`
}

// write appends and commits until the mount fails it, or it has done its share.
func (w *writer) write(m *harness.Mount, random *rand.Rand, syncOneIn int, wrote func()) error {
	const maxWrites = 5000
	records, err := os.OpenFile(w.path(m, "append.jsonl"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer records.Close()
	commits, err := os.OpenFile(w.path(m, "groups/g/commit"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer commits.Close()
	for range maxWrites {
		var chunk bytes.Buffer
		for range 1 + random.IntN(1<<random.IntN(9)) {
			key, value := w.record(w.next)
			_ = json.NewEncoder(&chunk).Encode(line{Key: key, Value: value})
			w.next++
		}
		if _, err := records.Write(chunk.Bytes()); err != nil {
			return err
		}
		w.acknowledged.Store(&progress{w.next, w.acknowledged.Load().commit})
		if _, err := fmt.Fprintln(commits, w.partition, w.next-1); err != nil {
			return err
		}
		w.acknowledged.Store(&progress{w.next, w.next})
		if err := w.syncSometimes(records, commits, random.IntN(2*syncOneIn)); err != nil {
			return err
		}
		wrote()
	}
	return nil
}

// syncSometimes syncs records and commits apart, so that a commit can be durable past the log's end.
func (w *writer) syncSometimes(records, commits *os.File, draw int) error {
	durable := *w.durable.Load()
	var err error
	switch draw {
	case 0:
		durable.end, err = w.next, records.Sync()
	case 1:
		durable.commit, err = w.next, commits.Sync()
	}
	if err == nil {
		w.durable.Store(&durable)
	}
	return err
}

// load is writers on a topic under retention and on a compacted one.
type load struct {
	t       *testing.T
	mount   *harness.Mount
	writers []*writer
	checked int64 // records read back, over all rounds
}

func newLoad(t *testing.T, box *harness.Box, source string) *load {
	l := &load{t: t, mount: box.Mount(source, "mnt", busyFlags()...)}
	box.Sh(`mkdir -p mnt/events/1 mnt/table; echo cleanup.policy=compact > mnt/table/config; mkdir mnt/{events,table}/groups/g`)
	l.writers = []*writer{{topic: "events"}, {topic: "events", partition: 1}, {topic: "table"}}
	for _, w := range l.writers {
		w.acknowledged.Store(&progress{})
		w.durable.Store(&progress{})
	}
	return l
}

// runUntil lets the writers make a seeded number of writes, and then calls crash under them.
func (l *load) runUntil(seed uint64, syncOneIn int, crash func()) {
	random := rand.New(rand.NewPCG(seed, 0))
	var left atomic.Int64
	left.Store(1 + random.Int64N(200))
	enough, failed := make(chan struct{}), make(chan error, len(l.writers))
	var running sync.WaitGroup
	for i, w := range l.writers {
		running.Go(func() {
			failed <- w.write(l.mount, rand.New(rand.NewPCG(seed, uint64(i+1))), syncOneIn, func() {
				if left.Add(-1) == 0 {
					close(enough)
				}
			})
		})
	}
	var early error
	select {
	case <-enough:
	case early = <-failed:
	}
	crash()
	running.Wait()
	require.NoError(l.t, early, "round %d: a writer failed before the crash", seed)
}

func (l *load) promised(which func(*writer) *progress) (all []progress) {
	for _, w := range l.writers {
		all = append(all, *which(w))
	}
	return all
}

func readJSON[T any](t *testing.T, path string) (rows []T) {
	t.Helper()
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	for decoder := json.NewDecoder(bufio.NewReaderSize(file, 128<<10)); decoder.More(); {
		var row T
		require.NoError(t, decoder.Decode(&row), path)
		rows = append(rows, row)
	}
	_, err = file.Read(make([]byte, 1))
	require.EqualError(t, err, "EOF", path)
	return rows
}

// verify checks every partition against what was promised, and sets the writers to go on from there.
func (l *load) verify(round int, promised []progress) {
	for i, w := range l.writers {
		where := fmt.Sprintf("round %d, %s/%d", round, w.topic, w.partition)
		// With cleaning done, no file changes under the reads that follow. Tombstones go only in a second run.
		require.NoError(l.t, os.WriteFile(w.path(l.mount, "ctl"), []byte("clean\nclean\n"), 0), where)
		status := readJSON[struct {
			Start int64 `json:"start_offset"`
			End   int64 `json:"end_offset"`
			Bytes int64 `json:"bytes"`
		}](l.t, w.path(l.mount, "status.jsonl"))[0]
		require.GreaterOrEqual(l.t, status.End, promised[i].end, "%s: records were lost", where)
		require.LessOrEqual(l.t, status.End, w.next, where)

		commit := readJSON[struct {
			Next int64 `json:"next_offset"`
		}](l.t, w.path(l.mount, "groups/g/offsets.jsonl"))[0].Next
		require.GreaterOrEqual(l.t, commit, min(promised[i].commit, status.End), "%s: a commit was lost", where)

		lines := readJSON[line](l.t, w.path(l.mount, "log.jsonl"))
		if w.topic == "table" {
			require.Zero(l.t, status.Start, where)
			w.verifyKeys(l.t, where, lines, status.End)
		} else {
			require.Len(l.t, lines, int(status.End-status.Start), where)
			require.True(l.t, status.Start == 0 || status.Bytes >= retainedBytes, "%s: retention took too much", where)
		}
		w.verifyRecords(l.t, where, lines)
		l.checked += int64(len(lines))

		w.next = status.End
		w.verifyGroupMissesNothing(l.t, l.mount, where)
		w.acknowledged.Store(&progress{w.next, commit})
		// A sync that was under way at a cut may have reported success, on a plain file too, so it must not count later.
		w.durable.Store(&progress{promised[i].end, min(promised[i].commit, commit)})
	}
}

func (w *writer) verifyRecords(t *testing.T, where string, lines []line) {
	last := int64(-1)
	for _, got := range lines {
		key, value := w.record(*got.Offset)
		if *got.Offset <= last || got.Key != key || !sameValue(got.Value, value) {
			t.Fatalf("%s: after offset %d comes a wrong record at %d", where, last, *got.Offset)
		}
		last = *got.Offset
	}
}

func sameValue(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

func (w *writer) verifyKeys(t *testing.T, where string, lines []line, end int64) {
	const offsetsWithEveryKey = 9000
	want, got := map[string]*string{}, map[string]*string{}
	for offset := max(end-offsetsWithEveryKey, 0); offset < end; offset++ {
		key, value := w.record(offset)
		want[key] = value
	}
	for _, l := range lines {
		got[l.Key] = l.Value
	}
	for key, value := range want {
		require.True(t, sameValue(got[key], value), "%s: the key %s does not have its last value", where, key)
	}
}

// verifyGroupMissesNothing appends a record, which a commit past the log's end would hide.
func (w *writer) verifyGroupMissesNothing(t *testing.T, m *harness.Mount, where string) {
	key, value := w.record(w.next)
	text, err := json.Marshal(line{Key: key, Value: value})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(w.path(m, "append.jsonl"), append(text, '\n'), 0), where)
	w.next++
	lag := readJSON[struct{ Lag int64 }](t, w.path(m, "groups/g/offsets.jsonl"))[0].Lag
	require.Positive(t, lag, "%s: the group skips a new record", where)
}
