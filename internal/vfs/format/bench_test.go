package format

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
)

const sampleRecords = 5000

// samples are records of 100 bytes: plain text, and JSON full of quotes to escape.
func samples() map[string]*batch.Record {
	record := func(piece string) *batch.Record {
		return &batch.Record{Timestamp: enginetest.Epoch, Key: []byte("user-12345"), Value: []byte(strings.Repeat(piece, 100)[:100])}
	}
	return map[string]*batch.Record{"text": record("some words "), "quotes": record(`{"name":"value"},`)}
}

func sampleText(dst []byte, f Format, rec *batch.Record) []byte {
	for rec.Offset = 1e6; rec.Offset < 1e6+sampleRecords; rec.Offset++ {
		dst, _ = f.Append(context.Background(), dst, rec, 0)
	}
	return dst
}

func TestNothingAllocatesForEachRecord(t *testing.T) {
	rec := withHeaders(*samples()["quotes"], []byte("binary"), []byte("\xff\xfe"))
	for _, f := range []Format{Lines, KV, JSONL} {
		text, measure := sampleText(nil, f, &rec), f.Measure(0)
		assert.Zero(t, testing.AllocsPerRun(5, func() {
			text = sampleText(text[:0], f, &rec)
			measure.Size(&rec)
		}), "rendering %q", f.Suffix())
	}
}

func eachSample(b *testing.B, run func(b *testing.B, f Format, rec *batch.Record, text []byte)) {
	for _, f := range []Format{Lines, KV, JSONL} {
		for name, rec := range samples() {
			if f != JSONL && name != "text" {
				continue
			}
			b.Run(fmt.Sprint(name, f.Suffix()), func(b *testing.B) {
				text := sampleText(nil, f, rec)
				b.SetBytes(int64(len(text)))
				b.ReportAllocs()
				run(b, f, rec, text)
				b.ReportMetric(float64(b.N)*sampleRecords/b.Elapsed().Seconds(), "records/s")
			})
		}
	}
}

func BenchmarkRender(b *testing.B) {
	eachSample(b, func(b *testing.B, f Format, rec *batch.Record, text []byte) {
		for b.Loop() {
			text = sampleText(text[:0], f, rec)
		}
	})
}

func BenchmarkMeasure(b *testing.B) {
	eachSample(b, func(b *testing.B, f Format, rec *batch.Record, _ []byte) {
		measure := f.Measure(0)
		for b.Loop() {
			for range sampleRecords {
				measure.Size(rec)
			}
		}
	})
}
