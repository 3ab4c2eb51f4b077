package retention

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

const (
	logDir   = "t-0"
	epochMs  = 1_700_000_000_000
	roomyMap = 128 << 20
)

// fixture is a log on a disk in memory, with a clock that moves only when told to.
type fixture struct {
	*partition.Log
	t      require.TestingT
	disk   *disktest.FS
	config map[string]string
	policy *settings.Topic
	now    time.Time
}

// newFixture takes settings as key=value.
func newFixture(t require.TestingT, config ...string) *fixture {
	r := &fixture{t: t, disk: disktest.New(), config: map[string]string{}, now: time.UnixMilli(epochMs)}
	require.NoError(t, disk.EnsureDir(r.disk, logDir))
	r.configure(config...)
	r.open()
	return r
}

func (r *fixture) configure(config ...string) {
	for _, line := range config {
		key, value, _ := strings.Cut(line, "=")
		r.config[key] = value
	}
	defaults, _, err := settings.Parse(nil, nil)
	require.NoError(r.t, err)
	r.policy, err = defaults.Topic(r.config)
	require.NoError(r.t, err)
	if r.Log != nil {
		r.Configure(r.policy)
	}
}

func (r *fixture) open() {
	var err error
	r.Log, err = partition.Open(logDir, partition.Options{
		Pool: segment.NewPool(r.disk, 8), Settings: r.policy, Now: func() time.Time { return r.now },
		Warn: func(err error) { r.t.Errorf("the log warns: %v", err) },
	})
	require.NoError(r.t, err)
}

func (r *fixture) restart() {
	require.NoError(r.t, r.Close())
	r.open()
}

func (r *fixture) advance(d time.Duration) { r.now = r.now.Add(d) }

func (r *fixture) build(fill func(*batch.Builder)) {
	var builder batch.Builder
	builder.Reset(batch.ShapeFor(r.policy.Compression, r.policy.MaxMessageBytes, r.policy.SegmentBytes), 0)
	builder.SetStamp(batch.Stamp{AppendTime: r.policy.LogAppendTime})
	fill(&builder)
	_, _, err := r.Append(builder.Finish())
	require.NoError(r.t, err)
}

// record reads "key=value", "key" for a tombstone, or "=value" for a record without a key.
func record(text string, timestamp int64) *batch.Record {
	rec := &batch.Record{Timestamp: timestamp}
	key, value, hasValue := strings.Cut(text, "=")
	if key != "" {
		rec.Key = []byte(key)
	}
	if hasValue {
		rec.Value = append([]byte{}, value...)
	}
	return rec
}

// write appends records together, stamped now.
func (r *fixture) write(records ...string) {
	r.build(func(b *batch.Builder) {
		for _, text := range records {
			b.Add(record(text, r.now.UnixMilli()))
		}
	})
}

func (r *fixture) writeAt(timestamps ...int64) {
	r.build(func(b *batch.Builder) {
		for _, timestamp := range timestamps {
			b.Add(record("k=v", timestamp))
		}
	})
}

// writeSegment appends records and closes their segment.
func (r *fixture) writeSegment(records ...string) {
	r.write(records...)
	require.NoError(r.t, r.Roll())
}

// numbered returns count records made from a format with one number.
func numbered(format string, count int) (records []string) {
	for i := range count {
		records = append(records, fmt.Sprintf(format, i))
	}
	return records
}

func (r *fixture) each(visit func(batch.Batch, *batch.Record)) {
	start, _ := r.Bounds()
	scanner := r.Stream(start)
	defer scanner.Close()
	var reader batch.Reader
	var rec batch.Record
	for {
		b, err := scanner.Next(context.Background(), math.MaxInt64)
		if errors.Is(err, io.EOF) {
			return
		}
		require.NoError(r.t, err)
		for reader.Reset(b); reader.Next(&rec); {
			if rec.Offset >= start {
				visit(b, &rec)
			}
		}
		require.NoError(r.t, reader.Err())
	}
}

// records returns the log as "offset:key=value" and "offset:key".
func (r *fixture) records() (records []string) {
	r.each(func(_ batch.Batch, rec *batch.Record) {
		text := fmt.Sprintf("%d:%s", rec.Offset, rec.Key)
		if rec.Value != nil {
			text += "=" + string(rec.Value)
		}
		records = append(records, text)
	})
	return records
}

func (r *fixture) bases() (bases []int64) {
	for _, s := range r.Segments() {
		bases = append(bases, s.Base)
	}
	return bases
}

func (r *fixture) expire() Result {
	result, err := Expire(r.Log, r.policy, r.now)
	require.NoError(r.t, err)
	return result
}

func (r *fixture) compactWith(mapBytes int64) Result {
	result, err := Compact(context.Background(), r.Log, nil, r.policy, r.now, mapBytes)
	require.NoError(r.t, err)
	return result
}

func (r *fixture) compact() Result { return r.compactWith(roomyMap) }

func (r *fixture) isDue() bool {
	_, due := Dirtiness(r.Log, r.policy, r.now)
	return due
}

func (r *fixture) trim() Result {
	result, err := Trim(context.Background(), r.Log, r.policy)
	require.NoError(r.t, err)
	return result
}
