// Package enginetest opens a real engine for tests, on a clock that only they move.
package enginetest

import (
	"bytes"
	"context"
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
	"topicfs/internal/produce"
	"topicfs/internal/source"
)

// T is what tests, benchmarks and property checks have in common.
type T interface {
	require.TestingT
	Helper()
	Cleanup(func())
}

// Epoch is where a fixture's clock starts, in milliseconds.
const Epoch = 1_766_656_800_000

// Fixture is an engine with one topic. It cleans only when it is told to.
type Fixture struct {
	Engine *engine.Engine
	Topic  *engine.Topic
	// Memory is the disk of a fixture that lies in memory.
	Memory *disktest.FS

	t       T
	folder  string
	disk    disk.FS
	elapsed atomic.Int64
}

// TopicName names a fixture's topic.
const TopicName = "t"

// InMemory returns a fixture on a disk that can fail. Each setting is key=value.
func InMemory(t T, partitions int, config ...string) *Fixture {
	memory := disktest.New()
	return (&Fixture{t: t, folder: "/data", disk: memory, Memory: memory}).start(partitions, config)
}

// InFolder returns a fixture on the real disk.
func InFolder(t T, folder string, partitions int, config ...string) *Fixture {
	return (&Fixture{t: t, folder: folder}).start(partitions, config)
}

func (f *Fixture) start(partitions int, config []string) *Fixture {
	f.t.Helper()
	f.open()
	f.t.Cleanup(func() { _ = f.Engine.Close() }) // a test may have closed it, or broken its disk
	require.NoError(f.t, f.Engine.CreateTopic(context.Background(), TopicName, engine.Access{Mode: 0o755}))
	f.findTopic()
	f.Configure("partitions=" + strconv.Itoa(partitions))
	f.Configure(config...)
	return f
}

func (f *Fixture) open() {
	never := strconv.Itoa(1 << 40)
	mount, _, err := settings.Parse(nil, []string{"log.retention.check.interval.ms=" + never, "log.cleaner.backoff.ms=" + never})
	require.NoError(f.t, err)
	f.Engine, err = engine.Open(context.Background(), f.folder,
		engine.Options{Settings: mount, Log: slog.New(slog.DiscardHandler), Disk: f.disk, Now: f.Now})
	require.NoError(f.t, err)
}

func (f *Fixture) findTopic() {
	var err error
	f.Topic, err = f.Engine.Topic(context.Background(), TopicName)
	require.NoError(f.t, err)
}

// Restart closes the engine and opens another on the same data.
func (f *Fixture) Restart() {
	f.t.Helper()
	require.NoError(f.t, f.Engine.Close())
	f.open()
	f.findTopic()
}

// CutPower opens another engine on what a loss of power leaves of the disk in memory.
func (f *Fixture) CutPower(seed uint64) {
	f.t.Helper()
	f.Reopen(f.Memory.PowerCut(seed))
}

// Reopen goes on with a crashed copy of the disk.
func (f *Fixture) Reopen(crashed *disktest.FS) {
	f.t.Helper()
	f.Memory, f.disk = crashed, crashed
	f.Restart()
}

// Now reads the clock.
func (f *Fixture) Now() time.Time { return time.UnixMilli(Epoch + f.elapsed.Load()) }

// Advance moves the clock.
func (f *Fixture) Advance(by time.Duration) { f.elapsed.Add(by.Milliseconds()) }

// Configure sets each key=value on the topic.
func (f *Fixture) Configure(config ...string) {
	f.t.Helper()
	for _, line := range config {
		key, value, _ := strings.Cut(line, "=")
		require.NoError(f.t, f.Topic.Configure(context.Background(), key, value))
	}
}

// Clean rolls every partition, and runs retention and compaction.
func (f *Fixture) Clean() {
	f.t.Helper()
	require.NoError(f.t, f.Topic.Roll(context.Background(), engine.AllPartitions))
	require.NoError(f.t, f.Topic.Clean(context.Background(), engine.AllPartitions))
}

// Partition returns one of the topic's partitions.
func (f *Fixture) Partition(number int) source.Reader {
	f.t.Helper()
	p, err := f.Topic.Partition(number)
	require.NoError(f.t, err)
	return p
}

// Append stores records in a partition with one flush.
func (f *Fixture) Append(partition int, records ...batch.Record) {
	f.t.Helper()
	producer, err := f.Topic.Produce().NewProducer(partition, produce.Options{})
	require.NoError(f.t, err)
	for _, rec := range records {
		_, err = producer.Add(&rec, engine.AllPartitions)
		require.NoError(f.t, err)
	}
	_, err = producer.Flush(context.Background())
	require.NoError(f.t, err)
}

// Records returns copies of all that a partition retains.
func (f *Fixture) Records(partition int) (records []batch.Record) {
	f.t.Helper()
	ctx, p := context.Background(), f.Partition(partition)
	start, _, err := p.Bounds(ctx)
	require.NoError(f.t, err)
	for rec, err := range source.Records(ctx, p, start, source.NoEnd) {
		require.NoError(f.t, err)
		records = append(records, Clone(rec))
	}
	return records
}

// Clone returns a record that shares no bytes with rec, and equals any other clone of an equal one.
func Clone(rec *batch.Record) batch.Record {
	clone := batch.Record{Offset: rec.Offset, Timestamp: rec.Timestamp, Key: bytes.Clone(rec.Key), Value: bytes.Clone(rec.Value)}
	for name, value := range rec.Headers.All() {
		clone.Headers.Add(name, value)
	}
	return clone
}
