// Package model checks topicfs against simple models in memory: what the tree shows
// after any sequence of operations, and what a mount shows to concurrent users.
// TOPICFS_SOAK=1 chooses the long form.
package model

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/tree"
	"topicfs/test/internal/harness"
)

// rounds is 1, or many in a soak.
func rounds() int {
	if harness.Soak() {
		return 30
	}
	return 1
}

// partition is all that the model knows of one.
type partition struct {
	records    []batch.Record
	start, end int64
	next       int64 // where the group stands
}

// machine is a tree beside its model.
type machine struct {
	fixture    *enginetest.Fixture
	tree       *tree.Tree
	compacted  bool
	partitions []*partition
}

// It runs alone: a child that another test forks holds copies of our descriptors, which would delay their release.
func TestTheTreeMatchesAModel(t *testing.T) {
	harness.Long(t)
	for range rounds() {
		rapid.Check(t, func(t *rapid.T) {
			m := newMachine(t)
			t.Repeat(map[string]func(*rapid.T){
				"append": m.appendRecords, "append again": m.appendRecords, "append raw": m.appendRaw,
				"control": m.control, "clean": m.clean, "delete": m.deleteBefore, "configure": m.configure,
				"commit": m.commit, "rewind": m.rewind, "wait": m.wait, "restart": m.restart,
				"": m.checkOneView,
			})
			m.checkEverything(t)
		})
	}
}

func newMachine(t *rapid.T) *machine {
	m := &machine{compacted: rapid.Bool().Draw(t, "compacted")}
	m.fixture = enginetest.InMemory(t, 1, "retention.ms=-1", "segment.bytes=1024", "delete.retention.ms=1h")
	if m.compacted {
		m.fixture.Configure("cleanup.policy=compact,delete")
	}
	require.NoError(t, m.fixture.Topic.CreateGroup(context.Background(), "g"))
	m.partitions = []*partition{{}}
	m.openTree()
	return m
}

func (m *machine) openTree() {
	m.tree = tree.New(m.fixture.Engine, tree.Options{Log: slog.New(slog.DiscardHandler), Now: m.fixture.Now})
}

// write writes to a path within the topic, durably, and returns the receipts.
func (m *machine) write(t *rapid.T, path, text string) string {
	var receipts strings.Builder
	require.NoError(t, m.tree.Append(context.Background(), enginetest.TopicName+"/"+path, strings.NewReader(text), &receipts), path)
	return receipts.String()
}

func (m *machine) drawPartition(t *rapid.T) (int, *partition) {
	number := rapid.IntRange(0, len(m.partitions)-1).Draw(t, "partition")
	return number, m.partitions[number]
}

// drawFolder picks the topic or one partition, and returns its path's prefix.
func (m *machine) drawFolder(t *rapid.T) (prefix string, number int) {
	if number = rapid.IntRange(engine.AllPartitions, len(m.partitions)-1).Draw(t, "folder"); number == engine.AllPartitions {
		return "", number
	}
	return fmt.Sprint(number, "/"), number
}

// drawRecord returns a record that a format can carry.
func (m *machine) drawRecord(t *rapid.T, f format.Format) batch.Record {
	rec := enginetest.Record().Draw(t, "record")
	if m.compacted || f == format.KV {
		rec.Key = []byte(rapid.SampledFrom([]string{"a", "b", "c", "d", "é"}).Draw(t, "key"))
	}
	if f == format.JSONL {
		return rec
	}
	plain := batch.Record{Timestamp: m.fixture.Now().UnixMilli(), Value: append([]byte{}, bytes.ReplaceAll(rec.Value, []byte("\n"), nil)...)}
	if f == format.KV {
		plain.Key, plain.Value = rec.Key, append(plain.Value, '.')
	}
	return plain
}

func (m *machine) appendRecords(t *rapid.T) {
	formats := []format.Format{format.Lines, format.KV, format.JSONL}
	if m.compacted {
		formats = formats[1:]
	}
	f := rapid.SampledFrom(formats).Draw(t, "format")
	records, text := make([]batch.Record, rapid.IntRange(1, 10).Draw(t, "count")), []byte{}
	for i := range records {
		records[i] = m.drawRecord(t, f)
		text = render(f)(text, &records[i], 0)
	}
	m.store(t, f, string(text), records)
}

func (m *machine) appendRaw(t *rapid.T) {
	if m.compacted {
		t.Skip("a raw record has no key")
	}
	value := append(enginetest.Bytes().Draw(t, "value"), 0)
	m.store(t, format.Raw, string(value), []batch.Record{{Timestamp: m.fixture.Now().UnixMilli(), Value: value}})
}

// store learns from receipts where the topic routed each record, and checks the offsets in them.
func (m *machine) store(t *rapid.T, f format.Format, text string, records []batch.Record) {
	prefix, number := m.drawFolder(t)
	path := prefix + "append" + f.Suffix()
	if number == engine.AllPartitions {
		path += ".receipts"
	}
	receipts := strings.NewReader(m.write(t, path, text))
	for _, rec := range records {
		landed := number
		if number == engine.AllPartitions {
			_, err := fmt.Fscanln(receipts, &landed, &rec.Offset)
			require.NoError(t, err)
			require.Equal(t, m.partitions[landed].end, rec.Offset)
		}
		p := m.partitions[landed]
		rec.Offset = p.end
		p.records, p.end = append(p.records, enginetest.Clone(&rec)), p.end+1
	}
	require.Zero(t, receipts.Len())
}

func (m *machine) control(t *rapid.T) {
	prefix, _ := m.drawFolder(t)
	m.write(t, prefix+"ctl", rapid.SampledFrom([]string{"roll", "flush\n"}).Draw(t, "command"))
}

func (m *machine) configure(t *rapid.T) {
	line := rapid.SampledFrom([]string{
		"partitions", "partitions", "segment.bytes=1024", "segment.bytes=1MiB", "index.interval.bytes=1", "index.interval.bytes=",
		"compression.type=lz4", "compression.type=snappy", "compression.type=", "flush.messages=1", "flush.messages=",
		"file.delete.delay.ms=0", "segment.ms=1m",
	}).Draw(t, "setting")
	if line == "partitions" {
		m.partitions = append(m.partitions, &partition{})
		line = fmt.Sprint("partitions=", len(m.partitions))
	}
	m.write(t, "config", line)
}

func (m *machine) deleteBefore(t *rapid.T) {
	number, p := m.drawPartition(t)
	offset := rapid.Int64Range(p.start, p.end).Draw(t, "offset")
	m.write(t, fmt.Sprint(number, "/ctl"), fmt.Sprint("delete-before ", offset))
	p.start, p.records = offset, enginetest.Between(p.records, offset, p.end)
}

// clean leaves to topicfs what depends on where segments end, and checks that
// each record that goes may go and that each that stays may stay.
func (m *machine) clean(t *rapid.T) {
	retention := rapid.SampledFrom([]int64{-1, -1, 30 * 60_000}).Draw(t, "retention")
	m.write(t, "config", fmt.Sprint("retention.ms=", retention))
	m.write(t, "ctl", "roll\nclean\n")
	m.write(t, "config", "retention.ms=-1")
	expired := func(rec batch.Record) bool {
		return retention >= 0 && m.fixture.Now().UnixMilli()-rec.Timestamp > retention
	}
	for number, p := range m.partitions {
		start, _, err := m.fixture.Partition(number).Bounds(context.Background())
		require.NoError(t, err)
		require.GreaterOrEqual(t, start, p.start)
		shown := m.fixture.Records(number)
		var kept []batch.Record
		for i, rec := range p.records {
			replaced := m.compacted && slices.ContainsFunc(p.records[i+1:], func(later batch.Record) bool { return bytes.Equal(later.Key, rec.Key) })
			stays := slices.ContainsFunc(shown, func(other batch.Record) bool { return other.Offset == rec.Offset })
			switch {
			case replaced:
			case rec.Offset < start:
				require.True(t, expired(rec), "offset %d was deleted early", rec.Offset)
			case stays || !m.compacted || rec.Value != nil:
				kept = append(kept, rec)
			}
		}
		p.start, p.records = start, kept
	}
}

func (m *machine) commit(t *rapid.T) {
	number, p := m.drawPartition(t)
	if len(p.records) == 0 {
		t.Skip("there is nothing to commit")
	}
	rec := rapid.SampledFrom(p.records).Draw(t, "handled")
	lines := []string{fmt.Sprint(number, " ", rec.Offset), string(render(format.JSONL)(nil, &rec, number))}
	m.write(t, "groups/g/commit", rapid.SampledFrom(lines).Draw(t, "line"))
	p.next = max(p.next, rec.Offset+1)
}

func (m *machine) rewind(t *rapid.T) {
	number, p := m.drawPartition(t)
	p.next = rapid.Int64Range(p.start, p.end).Draw(t, "next")
	m.write(t, "groups/g/offsets", fmt.Sprint(number, " ", p.next))
}

func (m *machine) wait(t *rapid.T) {
	m.fixture.Advance(rapid.SampledFrom([]time.Duration{time.Millisecond, 10 * time.Minute, 2 * time.Hour}).Draw(t, "time"))
}

func (m *machine) restart(t *rapid.T) {
	if rapid.Bool().Draw(t, "power cut") {
		m.fixture.CutPower(rapid.Uint64().Draw(t, "survivors"))
	} else {
		m.fixture.Restart()
	}
	m.openTree()
}
