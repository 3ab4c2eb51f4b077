package model

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
)

// view is a name, and the records that it picks from a partition.
type view struct {
	name string
	pick func(*partition) []batch.Record
}

func wholeLog() view { return view{"log", func(p *partition) []batch.Record { return p.records }} }

func pending() view {
	return view{"groups/g/pending", func(p *partition) []batch.Record { return enginetest.Between(p.records, p.next, p.end) }}
}

func stamped(name string, from, to int64) view {
	return view{name, func(p *partition) []batch.Record {
		return slices.DeleteFunc(slices.Clone(p.records), func(rec batch.Record) bool { return rec.Timestamp < from || rec.Timestamp >= to })
	}}
}

func (p *partition) offsetAt(timestamp int64) int64 {
	if i := slices.IndexFunc(p.records, func(rec batch.Record) bool { return rec.Timestamp >= timestamp }); i >= 0 {
		return p.records[i].Offset
	}
	return p.end
}

func (m *machine) drawView(t *rapid.T, number int) view {
	times := []int64{enginetest.Epoch}
	for _, p := range m.partitions {
		for _, rec := range p.records {
			times = append(times, rec.Timestamp, rec.Timestamp+1)
		}
	}
	t1, t2 := rapid.SampledFrom(times).Draw(t, "t1"), rapid.SampledFrom(times).Draw(t, "t2")
	t1, t2 = min(t1, t2), max(t1, t2)
	between := func(name string, from, to func(*partition) int64) view {
		return view{name, func(p *partition) []batch.Record { return enginetest.Between(p.records, from(p), to(p)) }}
	}
	at := func(offset int64) func(*partition) int64 { return func(*partition) int64 { return offset } }
	when := func(timestamp int64) func(*partition) int64 {
		return func(p *partition) int64 { return p.offsetAt(timestamp) }
	}
	views := []view{
		wholeLog(), pending(),
		between(fmt.Sprint("time/", t1), when(t1), at(source.NoEnd)),
		stamped(fmt.Sprint("time/", t1, "..", t2), t1, t2),
		stamped(fmt.Sprint("time/..", t2), 0, t2),
	}
	if number != engine.AllPartitions {
		from, count := rapid.Int64Range(0, m.partitions[number].end).Draw(t, "from"), rapid.IntRange(1, 20).Draw(t, "count")
		views = append(views,
			between(fmt.Sprint("offset/", from, "-"), at(from), at(source.NoEnd)),
			between(fmt.Sprint("offset/", from, "-", from+int64(count)), at(from), at(from+int64(count)+1)),
			view{fmt.Sprint("offset/-", count), func(p *partition) []batch.Record { return p.records[max(len(p.records)-count, 0):] }})
	}
	return views[rapid.IntRange(0, len(views)-1).Draw(t, "view")]
}

func (m *machine) checkOneView(t *rapid.T) {
	prefix, number := m.drawFolder(t)
	f := rapid.SampledFrom([]format.Format{format.Lines, format.KV, format.JSONL, format.Raw}).Draw(t, "format")
	if f != format.Raw {
		m.checkView(t, prefix, number, m.drawView(t, number), f)
		return
	}
	number, p := m.drawPartition(t)
	offset := rapid.Int64Range(0, p.end).Draw(t, "offset")
	path := fmt.Sprintf("%d/offset/%d.raw", number, offset)
	if one := enginetest.Between(p.records, offset, offset+1); len(one) == 1 {
		m.checkFile(t, path, string(one[0].Value))
	} else {
		require.ErrorIs(t, m.tree.Cat(context.Background(), enginetest.TopicName+"/"+path, new(bytes.Buffer)), fault.NotFound)
	}
}

func (m *machine) checkView(t *rapid.T, prefix string, number int, v view, f format.Format) {
	picked := make([][]batch.Record, len(m.partitions))
	for i, p := range m.partitions {
		if number == engine.AllPartitions || number == i {
			picked[i] = v.pick(p)
		}
	}
	m.checkFile(t, prefix+v.name+f.Suffix(), string(enginetest.Merge(picked, render(f))))
}

func (m *machine) cat(t *rapid.T, path string) string {
	var text strings.Builder
	require.NoError(t, m.tree.Cat(context.Background(), enginetest.TopicName+"/"+path, &text), path)
	return text.String()
}

// checkFile reads a view as a stream, and as a file with a size, whole and from a position.
func (m *machine) checkFile(t *rapid.T, path, want string) {
	require.Equal(t, want, m.cat(t, path), path)

	ctx := context.Background()
	var node vfs.Node = m.tree.Root()
	for name := range strings.SplitSeq(enginetest.TopicName+"/"+path, "/") {
		var err error
		node, err = node.(vfs.Folder).Lookup(ctx, name)
		require.NoError(t, err, path)
	}
	content, err := node.(vfs.File).Load(ctx, nil)
	require.NoError(t, err, path)
	defer content.Close()
	stat, err := content.Stat(ctx)
	require.NoError(t, err, path)
	require.EqualValues(t, len(want), stat.Size, path)
	handle, err := content.Open(ctx, vfs.OpenMode{Read: true})
	require.NoError(t, err, path)
	defer handle.Reader.Close()
	for _, position := range []int{rapid.IntRange(0, len(want)).Draw(t, "position"), 0} {
		p := make([]byte, len(want)+1)
		n, err := handle.Reader.Fill(ctx, p, int64(position))
		require.NoError(t, err, path)
		require.Equal(t, want[position:], string(p[:n]), "%s from byte %d", path, position)
	}
}

func (m *machine) checkEverything(t *rapid.T) {
	for _, f := range []format.Format{format.Lines, format.KV, format.JSONL} {
		m.checkView(t, "", engine.AllPartitions, wholeLog(), f)
		m.checkView(t, "", engine.AllPartitions, pending(), f)
	}
	for number, p := range m.partitions {
		var row struct {
			Start int64 `json:"start_offset"`
			End   int64 `json:"end_offset"`
			Next  int64 `json:"next_offset"`
		}
		for _, name := range []string{"/status.jsonl", "/groups/g/offsets.jsonl"} {
			require.NoError(t, json.Unmarshal([]byte(m.cat(t, fmt.Sprint(number, name))), &row))
		}
		require.Equal(t, []int64{p.start, p.end, max(p.next, p.start)}, []int64{row.Start, row.End, row.Next})
	}
}

// render adapts a format that never fails.
func render(f format.Format) func([]byte, *batch.Record, int) []byte {
	return func(dst []byte, rec *batch.Record, partition int) []byte {
		dst, err := f.Append(context.Background(), dst, rec, partition)
		if err != nil {
			panic(err)
		}
		return dst
	}
}
