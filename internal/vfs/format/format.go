// Package format parses, renders and measures records as plain lines, .kv, .jsonl
// and .raw. Nothing in it allocates for each record.
package format

import (
	"strconv"
	"strings"

	"topicfs/internal/base/batch"
)

// Format is a way to write records as bytes.
type Format uint8

// The formats.
const (
	Lines Format = iota
	KV
	JSONL
	Raw
)

// Suffix is the ending of a file's name that picks the format.
func (f Format) Suffix() string { return [...]string{"", ".kv", ".jsonl", ".raw"}[f] }

// CutSuffix splits a file's name from its format. A name with no suffix means Lines.
func CutSuffix(name string) (rest string, f Format) {
	for f := KV; f <= Raw; f++ {
		if rest, found := strings.CutSuffix(name, f.Suffix()); found {
			return rest, f
		}
	}
	return name, Lines
}

// Append renders a record of a partition at the end of dst.
func (f Format) Append(dst []byte, rec *batch.Record, partition int) []byte {
	switch f {
	case JSONL:
		return appendJSON(dst, rec, partition)
	case Raw:
		return append(dst, rec.Value...)
	case KV:
		dst = append(dst, rec.Key...)
		if rec.Value != nil {
			dst = append(dst, '\t')
		}
	case Lines:
	}
	return append(append(dst, rec.Value...), '\n')
}

// Measure gives the size of what Append renders for a partition's records.
func (f Format) Measure(partition int) batch.Measure {
	switch f {
	case KV:
		return batch.Measure{Name: "kv1", Size: kvBytes}
	case JSONL:
		// The width is in the name, so that a folder renamed from 9 to 10 is measured afresh.
		width := digits(int64(partition))
		return batch.Measure{
			Name: "jsonl1w" + strconv.Itoa(width),
			Size: func(rec *batch.Record) int64 { return int64(width + jsonBytes(rec)) },
		}
	case Raw:
		return batch.Measure{Name: "raw1", Size: func(rec *batch.Record) int64 { return int64(len(rec.Value)) }}
	default:
		return batch.Lines()
	}
}

func kvBytes(rec *batch.Record) int64 {
	if rec.Value == nil {
		return int64(len(rec.Key) + len("\n"))
	}
	return int64(len(rec.Key) + len(rec.Value) + len("\t\n"))
}
