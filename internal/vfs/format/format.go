// Package format parses, renders and measures records as plain lines, .kv, .jsonl,
// .raw, .long and .decoded. Only decoding by a schema allocates for each record.
package format

import (
	"context"
	"strings"

	"topicfs/internal/base/batch"
	"topicfs/internal/vfs/format/internal/jsontext"
)

// Format is a way to write records as bytes. It is comparable, and safe for concurrent use.
type Format interface {
	// Suffix is the ending of a file's name that picks the format.
	Suffix() string
	// Append renders a record of a partition at the end of dst. On an error it adds nothing.
	Append(ctx context.Context, dst []byte, rec *batch.Record, partition int) ([]byte, error)
	// Measure gives the exact size of what Append renders for a partition's records.
	Measure(partition int) batch.Measure
	Bound() Bound
}

// Bound is the most that a format renders for a record without headers: PerByte for each
// byte of key and value, plus PerRecord. The zero Bound says that no limit is known.
type Bound struct{ PerByte, PerRecord int }

// Fits reports whether a record is sure to take no more than room.
func (b Bound) Fits(rec *batch.Record, room int) bool {
	return b.PerByte > 0 && rec.Headers.Len() == 0 && b.PerByte*(len(rec.Key)+len(rec.Value))+b.PerRecord <= room
}

// The formats that need nothing but the record, and so never fail.
var Lines, KV, JSONL, Raw Format = &lines{}, &kv{}, &jsonl{}, &raw{}

// NamingTopic returns the form of f for a view of several topics. Only the JSON formats differ from f.
func NamingTopic(f Format, topic string) Format {
	field := string(jsontext.AppendString([]byte(`"topic":`), []byte(topic))) + ","
	switch f := f.(type) {
	case *jsonl:
		return &jsonl{topicField: field}
	case decoded:
		f.topicField = field
		return f
	}
	return f
}

// CutSuffix splits a file's name from its format. A name with no suffix means Lines.
func CutSuffix(name string) (rest string, f Format) {
	for _, f := range []Format{KV, JSONL, Raw, Long, Decoded} {
		if rest, found := strings.CutSuffix(name, f.Suffix()); found {
			return rest, f
		}
	}
	return name, Lines
}

type lines struct{}

func (*lines) Suffix() string            { return "" }
func (*lines) Bound() Bound              { return Bound{PerByte: 1, PerRecord: len("\n")} }
func (*lines) Measure(int) batch.Measure { return batch.Lines() }

func (*lines) Append(_ context.Context, dst []byte, rec *batch.Record, _ int) ([]byte, error) {
	return append(append(dst, rec.Value...), '\n'), nil
}

type kv struct{}

func (*kv) Suffix() string            { return ".kv" }
func (*kv) Bound() Bound              { return Bound{PerByte: 1, PerRecord: len("\t\n")} }
func (*kv) Measure(int) batch.Measure { return batch.Measure{Name: "kv1", Size: kvBytes} }

func (*kv) Append(_ context.Context, dst []byte, rec *batch.Record, _ int) ([]byte, error) {
	dst = append(dst, rec.Key...)
	if rec.Value != nil {
		dst = append(append(dst, '\t'), rec.Value...)
	}
	return append(dst, '\n'), nil
}

func kvBytes(rec *batch.Record) int64 {
	if rec.Value == nil {
		return int64(len(rec.Key) + len("\n"))
	}
	return int64(len(rec.Key) + len(rec.Value) + len("\t\n"))
}

type raw struct{}

func (*raw) Suffix() string { return ".raw" }
func (*raw) Bound() Bound   { return Bound{PerByte: 1} }

func (*raw) Measure(int) batch.Measure {
	return batch.Measure{Name: "raw1", Size: func(rec *batch.Record) int64 { return int64(len(rec.Value)) }}
}

func (*raw) Append(_ context.Context, dst []byte, rec *batch.Record, _ int) ([]byte, error) {
	return append(dst, rec.Value...), nil
}
