package transfer

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/source"
)

// side is one end of a copy: a data folder in memory, or franz-go's fake cluster. Its topic is "t", with one partition.
// What only real Kafka or a killed process can show is tested in test/copy.
type side struct {
	t      *testing.T
	ctx    context.Context
	engine *engine.Engine
	broker *kfake.Cluster // nil for a folder
	// disk holds a folder, or the checkpoints of copies to a cluster.
	disk *disktest.FS
}

func newFolder(t *testing.T) *side {
	s := &side{t: t, disk: disktest.New()}
	s.open()
	return s
}

func newCluster(t *testing.T) *side {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1))
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	s := &side{t: t, broker: broker, disk: disktest.New()}
	s.open()
	return s
}

// eachWay runs a test for each direction of a copy. The source has its topic, and the destination has none.
func eachWay(t *testing.T, test func(t *testing.T, from, to *side)) {
	t.Parallel()
	for name, sides := range map[string][2]func(*testing.T) *side{
		"folder to cluster": {newFolder, newCluster}, "cluster to folder": {newCluster, newFolder},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, sides[0](t).create(), sides[1](t))
		})
	}
}

func (s *side) open() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	s.t.Cleanup(cancel)
	name, opts := "/data", engine.Options{Disk: s.disk, NoCleaning: true, Config: []string{"num.partitions=1"}}
	if s.broker != nil {
		name, opts.CacheDir, opts.AllowDelete = "kafka://"+s.broker.ListenAddrs()[0], s.t.TempDir(), true
	}
	opened, err := engine.Open(ctx, name, opts)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = opened.Close() }) // a test may have broken its disk
	s.ctx, s.engine = ctx, opened
}

func (s *side) create() *side {
	require.NoError(s.t, s.engine.CreateTopic(s.ctx, "t", source.Access{Mode: 0o755}))
	return s
}

func (s *side) topic() source.Topic {
	topic, err := s.engine.Source().Topic(s.ctx, "t")
	require.NoError(s.t, err)
	return topic
}

func (s *side) configure(config ...string) {
	for _, line := range config {
		key, value, _ := strings.Cut(line, "=")
		require.NoError(s.t, s.topic().Configure(s.ctx, key, value))
	}
}

// anHourAgo stamps all records: too old to keep a tombstone for a second, and too new for a week's retention.
var anHourAgo = time.Now().Add(-time.Hour).UnixMilli()

// append stores one batch of records, each written as KEY=VALUE, or as KEY for a tombstone.
func (s *side) append(records ...string) {
	var builder batch.Builder
	builder.Reset(batch.Shape{TargetBytes: batch.MaxBytes}, 0)
	for _, text := range records {
		rec := batch.Record{Timestamp: anHourAgo}
		rec.Key, rec.Value, _ = bytes.Cut([]byte(text), []byte("="))
		builder.Add(&rec)
	}
	writes := []source.Write{{Batches: builder.Finish()}}
	s.topic().Append(s.ctx, writes, source.AppendOptions{})
	require.NoError(s.t, writes[0].Err)
}

// records returns all records as append takes them, and their offsets.
func (s *side) records() (records []string, offsets []int64) {
	for rec, err := range source.Records(s.ctx, s.topic().Partition(0), 0, source.NoEnd) {
		require.NoError(s.t, err)
		require.Equal(s.t, anHourAgo, rec.Timestamp)
		records = append(records, strings.TrimSuffix(fmt.Sprintf("%s=%s", rec.Key, rec.Value), "="))
		offsets = append(offsets, rec.Offset)
	}
	return records, offsets
}

func (s *side) texts() []string {
	records, _ := s.records()
	return records
}

func (s *side) compact() {
	if s.broker != nil {
		s.broker.Compact()
		return
	}
	p := s.topic().Partition(0)
	require.NoError(s.t, p.Roll(s.ctx))
	// The first pass only starts the time of the tombstones.
	for range 2 {
		require.NoError(s.t, p.Clean(s.ctx))
		time.Sleep(2 * time.Millisecond)
	}
}

// copier returns a copier for the topic, and its log, which may be read once it has run.
func copier(from, to *side) (*Copier, *bytes.Buffer) {
	c, log := NewCopier(from.engine, to.engine), new(bytes.Buffer)
	c.Groups, c.StateDir, c.Log = true, "/state", slog.New(slog.NewTextHandler(log, nil))
	c.Add("t", "t")
	return c, log
}

func tryCopy(from, to *side) (Summary, string) {
	c, log := copier(from, to)
	require.NoError(from.t, c.Run(from.ctx))
	return c.Summary(), log.String()
}

func mustCopy(from, to *side) Summary {
	from.t.Helper()
	summary, log := tryCopy(from, to)
	require.Zero(from.t, summary.Failed, log)
	return summary
}

// follow runs a copy until it has stored so many records. Meanwhile it calls during.
func follow(from, to *side, records int64, during func()) {
	c, log := copier(from, to)
	c.Follow = true
	ctx, stop := context.WithCancel(from.ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- c.Run(ctx) }()
	during()
	require.Eventually(from.t, func() bool { return c.Summary().Records == records }, 30*time.Second, 5*time.Millisecond)
	stop()
	require.NoError(from.t, <-ended)
	require.Zero(from.t, c.Summary().Failed, log)
}

// passWith runs one pass of a copy, whose source partition is wrapped.
func passWith(from, to *side, wrap func(source.Partition) source.Partition) error {
	c, _ := copier(from, to)
	topic := newTopicCopy(c, rename{"t", "t"})
	defer topic.close()
	require.NoError(from.t, topic.open(from.ctx))
	topic.partitions[0].source = wrap(topic.partitions[0].source)
	return topic.pass(from.ctx)
}
