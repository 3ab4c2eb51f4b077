// Package enginetest opens a real engine for tests, on a clock that only they move.
package enginetest

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/settings"
)

// T is what tests, benchmarks and property checks have in common.
type T interface {
	require.TestingT
	Helper()
	Cleanup(func())
}

// Epoch is where a rig's clock starts, in milliseconds.
const Epoch = 1_766_656_800_000

// Rig is an engine with one topic. It cleans only when it is told to.
type Rig struct {
	Engine *engine.Engine
	Topic  *engine.Topic
	// Memory is the disk of a rig that lies in memory.
	Memory *disktest.FS

	t       T
	folder  string
	disk    disk.FS
	elapsed atomic.Int64
}

// TopicName names a rig's topic.
const TopicName = "t"

// InMemory returns a rig on a disk that can fail. Each setting is key=value.
func InMemory(t T, partitions int, config ...string) *Rig {
	memory := disktest.New()
	return (&Rig{t: t, folder: "/data", disk: memory, Memory: memory}).start(partitions, config)
}

// InFolder returns a rig on the real disk.
func InFolder(t T, folder string, partitions int, config ...string) *Rig {
	return (&Rig{t: t, folder: folder}).start(partitions, config)
}

func (r *Rig) start(partitions int, config []string) *Rig {
	r.t.Helper()
	r.open()
	r.t.Cleanup(func() { _ = r.Engine.Close() }) // a test may have closed it, or broken its disk
	require.NoError(r.t, r.Engine.CreateTopic(context.Background(), TopicName, engine.Access{Mode: 0o755}))
	r.findTopic()
	r.Configure("partitions=" + strconv.Itoa(partitions))
	r.Configure(config...)
	return r
}

func (r *Rig) open() {
	never := strconv.Itoa(1 << 40)
	mount, _, err := settings.Load(nil, []string{"log.retention.check.interval.ms=" + never, "log.cleaner.backoff.ms=" + never})
	require.NoError(r.t, err)
	r.Engine, err = engine.Open(context.Background(), r.folder,
		engine.Options{Settings: mount, Log: slog.New(slog.DiscardHandler), Disk: r.disk, Now: r.Now})
	require.NoError(r.t, err)
}

func (r *Rig) findTopic() {
	var err error
	r.Topic, err = r.Engine.Topic(context.Background(), TopicName)
	require.NoError(r.t, err)
}

// Restart closes the engine and opens another on the same data.
func (r *Rig) Restart() {
	r.t.Helper()
	require.NoError(r.t, r.Engine.Close())
	r.open()
	r.findTopic()
}

// CutPower opens another engine on what a loss of power leaves of the disk in memory.
func (r *Rig) CutPower(seed uint64) {
	r.t.Helper()
	r.Memory = r.Memory.PowerCut(seed)
	r.disk = r.Memory
	r.Restart()
}

// Now reads the clock.
func (r *Rig) Now() time.Time { return time.UnixMilli(Epoch + r.elapsed.Load()) }

// Advance moves the clock.
func (r *Rig) Advance(by time.Duration) { r.elapsed.Add(by.Milliseconds()) }

// Configure sets each key=value on the topic.
func (r *Rig) Configure(config ...string) {
	r.t.Helper()
	for _, line := range config {
		key, value, _ := strings.Cut(line, "=")
		require.NoError(r.t, r.Topic.Configure(context.Background(), key, value))
	}
}

// Clean rolls every partition, and runs retention and compaction.
func (r *Rig) Clean() {
	r.t.Helper()
	require.NoError(r.t, r.Topic.Roll(context.Background(), engine.AllPartitions))
	require.NoError(r.t, r.Topic.Clean(context.Background(), engine.AllPartitions))
}

// Partition returns one of the topic's partitions.
func (r *Rig) Partition(number int) engine.Partition {
	r.t.Helper()
	p, err := r.Topic.Partition(number)
	require.NoError(r.t, err)
	return p
}

// Append stores records in a partition with one flush.
func (r *Rig) Append(partition int, records ...batch.Record) {
	r.t.Helper()
	producer, err := r.Topic.NewProducer(partition, nil)
	require.NoError(r.t, err)
	for _, rec := range records {
		require.NoError(r.t, producer.Add(&rec, engine.AllPartitions))
	}
	_, err = producer.Flush(context.Background())
	require.NoError(r.t, err)
}

// Records returns copies of all that a partition retains.
func (r *Rig) Records(partition int) (records []batch.Record) {
	r.t.Helper()
	ctx, p := context.Background(), r.Partition(partition)
	start, _, err := p.Bounds(ctx)
	require.NoError(r.t, err)
	scanner, err := p.Stream(ctx, start, nil)
	require.NoError(r.t, err)
	defer scanner.Close()
	var reader batch.Reader
	var rec batch.Record
	for {
		b, err := scanner.Next(ctx, engine.NoEnd)
		if err == io.EOF { //nolint:errorlint // damage may wrap io.EOF, and is not the end
			return records
		}
		require.NoError(r.t, err)
		for reader.Reset(b); reader.Next(&rec); {
			if rec.Offset >= start {
				records = append(records, Clone(&rec))
			}
		}
		require.NoError(r.t, reader.Err())
	}
}

// Clone returns a record that shares no bytes with rec, and equals any other clone of an equal one.
func Clone(rec *batch.Record) batch.Record {
	clone := batch.Record{Offset: rec.Offset, Timestamp: rec.Timestamp, Key: bytes.Clone(rec.Key), Value: bytes.Clone(rec.Value)}
	for name, value := range rec.Headers.All() {
		clone.Headers.Add(name, value)
	}
	return clone
}
