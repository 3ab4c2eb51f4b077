package ingest

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

const sampleRecords = 5000

// sample is a record of 100 bytes, made by repeating a piece.
func sample(piece string) batch.Record {
	return batch.Record{Timestamp: enginetest.Epoch, Offset: 1e6, Key: []byte("user-12345"), Value: []byte(strings.Repeat(piece, 100)[:100])}
}

func sampleText(f format.Format, rec batch.Record) []byte {
	return bytes.Repeat(render(f)(nil, &rec, 0), sampleRecords)
}

const words, quotes = "some words ", `{"name":"value"},`

func TestWritingDoesNotAllocateForEachRecord(t *testing.T) {
	rec := sample(quotes)
	rec.Headers.Add([]byte("binary"), []byte("\xff\xfe"))
	for _, f := range []format.Format{format.Lines, format.KV, format.JSONL} {
		text := sampleText(f, rec)
		if f == format.JSONL {
			text = append(text, strings.Repeat(`{"value":{"a":[1.5]},"ts":"2025-12-25T10:00:00Z"}`+"\n", sampleRecords)...)
		}
		d := open(t, enginetest.InFolder(t, t.TempDir(), 4), f)
		// A write allocates a little, and more when the race detector empties the pools.
		assert.Less(t, testing.AllocsPerRun(5, func() {
			_, err := d.Write(context.Background(), text)
			require.NoError(t, err)
		}), float64(sampleRecords/10), "writing %q", f.Suffix())
	}
}

func BenchmarkWrite(b *testing.B) {
	run := func(name string, f format.Format, piece string) {
		b.Run(name+f.Suffix(), func(b *testing.B) {
			text, d := sampleText(f, sample(piece)), open(b, enginetest.InFolder(b, b.TempDir(), 1), f)
			b.SetBytes(int64(len(text)))
			b.ReportAllocs()
			for b.Loop() {
				_, err := d.Write(b.Context(), text)
				require.NoError(b, err)
			}
			b.ReportMetric(float64(b.N)*sampleRecords/b.Elapsed().Seconds(), "records/s")
		})
	}
	run("text", format.Lines, words)
	run("text", format.KV, words)
	run("text", format.JSONL, words)
	run("quotes", format.JSONL, quotes)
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
