package segment

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
)

const (
	testBase = 1000
	// Each batch of a fixture has recordsPerBatch records.
	recordsPerBatch = 3
)

// fixture is a segment on a disk in memory, and what was appended to it.
type fixture struct {
	*Segment
	t        *testing.T
	disk     *disktest.FS
	records  []batch.Record
	starts   []int64 // the position of each batch
	warnings []string
}

// newFixture appends so many batches. Their timestamps mostly rise, and their values differ in length.
func newFixture(t *testing.T, batches int) *fixture {
	f := &fixture{t: t, disk: disktest.New()}
	require.NoError(t, disk.EnsureDirs(f.disk, "/t-0/topicfs"))
	var err error
	f.Segment, err = Create(f.newFolder(), testBase)
	require.NoError(t, err)
	f.append(batches)
	return f
}

func (f *fixture) newFolder() *Folder {
	return &Folder{
		Pool: NewPool(f.disk, 2), Path: "/t-0", ExtrasPath: "/t-0/topicfs",
		IndexInterval: func() int64 { return 1000 },
		Warn:          func(err error) { f.warnings = append(f.warnings, err.Error()) },
	}
}

func (f *fixture) append(batches int) {
	for range batches {
		var builder batch.Builder
		builder.Reset(batch.Shape{TargetBytes: 1 << 20}, 0)
		for range recordsPerBatch {
			i := int64(len(f.records))
			value := fmt.Sprint(i, strings.Repeat("x", int(i*37%150)))
			f.records = append(f.records, batch.Record{Offset: testBase + i, Timestamp: 5000 + 10*i - i%7*25, Value: []byte(value)})
			builder.Add(&f.records[i])
		}
		f.starts = append(f.starts, f.Summary().Bytes)
		next, count, err := f.Append(*builder.Finish())
		require.NoError(f.t, err)
		require.Equal(f.t, recordsPerBatch, count)
		require.EqualValues(f.t, testBase+len(f.records), next)
	}
}

// checkpoint writes the indexes out, and returns what a manifest would keep.
func (f *fixture) checkpoint() Summary {
	summary, err := f.Flush()
	require.NoError(f.t, errors.Join(err, f.SaveExtras(summary)))
	return summary
}

// reopen starts as a new process would, from a summary.
func (f *fixture) reopen(summary Summary) {
	f.Close(io.ErrClosedPipe)
	f.Segment, f.warnings = Open(f.newFolder(), summary), nil
	require.NoError(f.t, f.Recover())
}

// read returns the offsets and values from an offset on, up to the first error.
func (f *fixture) read(from int64) (lines []string, err error) {
	scanner := f.Scan(from)
	defer scanner.Close()
	var reader batch.Reader
	var rec batch.Record
	for {
		b, err := scanner.Next(context.Background(), math.MaxInt64)
		if errors.Is(err, io.EOF) {
			return lines, nil
		} else if err != nil {
			return lines, err
		}
		for reader.Reset(b); reader.Next(&rec); {
			if rec.Offset >= from {
				lines = append(lines, linesOf(rec)...)
			}
		}
	}
}

func (f *fixture) mustRead(from int64) []string {
	lines, err := f.read(from)
	require.NoError(f.t, err)
	return lines
}

func linesOf(records ...batch.Record) (lines []string) {
	for _, rec := range records {
		lines = append(lines, fmt.Sprintf("%d %s", rec.Offset, rec.Value))
	}
	return lines
}

// problems returns what a check finds.
func (f *fixture) problems() (found []error) {
	_, err := f.Check(f.t.Context(), Checker{Progress: func(int64) {}, Problem: func(err error) { found = append(found, err) }})
	require.NoError(f.t, err)
	return found
}

func (f *fixture) file(path string) []byte {
	content, err := disk.ReadFile(f.disk, path)
	require.NoError(f.t, err)
	return content
}

func (f *fixture) truncate(size int64) {
	file, err := f.disk.Open(f.Path(), disk.ReadWrite)
	require.NoError(f.t, err)
	require.NoError(f.t, errors.Join(file.Truncate(size), file.Close()))
}

// doubled is a measure whose position index is built on demand. It counts its calls.
func doubled(calls *int) batch.Measure {
	return batch.Measure{Name: "doubled1", Size: func(rec *batch.Record) int64 {
		*calls++
		return 2 * int64(len(rec.Value))
	}}
}
