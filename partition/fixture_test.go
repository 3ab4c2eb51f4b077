package partition

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/settings"
	"topicfs/segment"
)

const (
	testDir = "/t-0"
	noEnd   = math.MaxInt64
)

// fixture is a log on a disk in memory.
type fixture struct {
	*Log
	t        *testing.T
	disk     *disktest.FS
	settings *settings.Topic

	warningsMu sync.Mutex
	warnings   []string
}

func newFixture(t *testing.T, overrides ...string) *fixture {
	mount, _, err := settings.Parse(nil, overrides)
	require.NoError(t, err)
	f := &fixture{t: t, disk: disktest.New()}
	f.settings, err = mount.Topic(nil)
	require.NoError(t, err)
	require.NoError(t, errors.Join(f.disk.Mkdir(testDir), f.disk.SyncDir("/")))
	f.open(f.disk)
	return f
}

func (f *fixture) options() Options {
	// A tiny pool makes every test close and reopen files as it goes.
	return Options{Pool: segment.NewPool(f.disk, 2), Settings: f.settings, Now: time.Now, Warn: func(err error) {
		f.warningsMu.Lock()
		defer f.warningsMu.Unlock()
		f.warnings = append(f.warnings, err.Error())
	}}
}

func (f *fixture) open(on *disktest.FS) {
	var err error
	f.disk, f.warnings = on, nil
	f.Log, err = Open(testDir, f.options())
	require.NoError(f.t, err)
}

func (f *fixture) reopen() {
	require.NoError(f.t, f.Close())
	f.open(f.disk)
}

func (f *fixture) warned() string { return strings.Join(f.warnings, "\n") }

// record is what tests write and expect.
type record struct {
	offset, timestamp int64
	value             string
}

func encode(first, next int64, records []record) *batch.Set {
	var builder batch.Builder
	builder.Reset(batch.Shape{TargetBytes: 700}, first)
	for _, r := range records {
		builder.SkipTo(r.offset)
		builder.Add(&batch.Record{Timestamp: r.timestamp, Value: []byte(r.value)})
	}
	builder.SkipTo(next)
	return builder.Finish()
}

// append stores records in one call, and returns them with their offsets.
func (f *fixture) append(records ...record) []record {
	first, stored, err := f.Append(encode(0, 0, records))
	require.NoError(f.t, err)
	require.Len(f.t, records, stored)
	for i := range records {
		records[i].offset = first + int64(i)
	}
	return records
}

// fill stores count records, each in a batch of its own.
func (f *fixture) fill(count int) (records []record) {
	for i := range count {
		records = append(records, f.append(record{timestamp: int64(1000 + i), value: fmt.Sprintf("value %03d", i)})...)
	}
	return records
}

// compact rewrites all closed segments as one that holds what keep picks.
func (f *fixture) compact(model []record, keep func(record) bool) []record {
	segments := f.Segments()
	from, to := segments[0].Base, segments[len(segments)-1].Base
	if from == to {
		return model
	}
	model = slices.DeleteFunc(slices.Clone(model), func(r record) bool { return r.offset < to && !keep(r) })
	rewrite, err := f.Rewrite(from, to)
	require.NoError(f.t, err)
	require.NoError(f.t, rewrite.Append(encode(from, to, between(model, from, to))))
	require.NoError(f.t, f.CommitRewrites(f.t.Context(), []*Rewrite{rewrite}, to))
	return model
}

func between(records []record, from, to int64) (kept []record) {
	for _, r := range records {
		if r.offset >= from && r.offset < to {
			kept = append(kept, r)
		}
	}
	return kept
}

// drain reads the records in [from, to) up to the first error.
func drain(t *testing.T, scanner *Scanner, from, to int64) (records []record, err error) {
	var reader batch.Reader
	var rec batch.Record
	for {
		b, err := scanner.Next(t.Context(), to)
		if errors.Is(err, io.EOF) {
			return records, nil
		}
		if err != nil {
			return records, err
		}
		for reader.Reset(b); reader.Next(&rec); {
			if rec.Offset >= from && rec.Offset < to {
				records, from = append(records, record{rec.Offset, rec.Timestamp, string(rec.Value)}), rec.Offset+1
			}
		}
	}
}

func (f *fixture) read(from int64) []record {
	start, _ := f.Bounds()
	records, err := drain(f.t, f.Stream(from), max(from, start), noEnd)
	require.NoError(f.t, err)
	return records
}

// wide is a measure that has to be built on demand.
func wide() batch.Measure {
	return batch.Measure{Name: "wide1", Size: func(r *batch.Record) int64 { return 2*int64(len(r.Value)) + r.Offset%7 + 1 }}
}

func sizeOf(measure batch.Measure, records []record) (size int64) {
	for _, r := range records {
		size += measure.Size(&batch.Record{Offset: r.offset, Value: []byte(r.value)})
	}
	return size
}

func logName(base int64) string { return fmt.Sprintf("%s/%020d.log", testDir, base) }

func (f *fixture) overwrite(path string, position int64, content []byte) {
	file, err := f.disk.Open(path, disk.ReadWrite)
	require.NoError(f.t, err)
	_, err = file.WriteAt(content, position)
	require.NoError(f.t, errors.Join(err, file.Close()))
}
