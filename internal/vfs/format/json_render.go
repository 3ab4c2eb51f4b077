package format

import (
	"context"
	"encoding/base64"
	"strconv"
	"unicode/utf8"

	"topicfs/internal/base/batch"
	"topicfs/internal/vfs/format/internal/jsontext"
)

type jsonl struct {
	topicField string // starts each object, unless it is empty
}

func (*jsonl) Suffix() string { return ".jsonl" }

func (f *jsonl) Bound() Bound {
	return Bound{PerByte: len(`\u0000`), PerRecord: 160 + len(f.topicField)}
}

// Measure has the width of the topic and the partition in its name, so that a folder renamed from 9 to 10 is measured afresh.
func (f *jsonl) Measure(partition int) batch.Measure {
	width := len(f.topicField) + digits(int64(partition))
	size := func(rec *batch.Record) int64 { return int64(width + jsonBytes(rec)) }
	return batch.Measure{Name: "jsonl1w" + strconv.Itoa(width), Size: size}
}

func (f *jsonl) Append(_ context.Context, dst []byte, rec *batch.Record, partition int) ([]byte, error) {
	dst = appendPair(appendPlace(dst, rec, f.topicField, partition), rec.Key, rec.Value)
	return append(appendHeaders(dst, rec.Headers), "}\n"...), nil
}

// jsonBytes is the size of what Append renders, less the topic's field and the partition's digits.
func jsonBytes(rec *batch.Record) int {
	return len(`{"partition":,"offset":,"timestamp":,}`+"\n") +
		digits(rec.Offset) + digits(rec.Timestamp) + pairBytes(rec.Key, rec.Value) + headersBytes(rec.Headers)
}

// appendPlace starts a line, up to its key.
func appendPlace(dst []byte, rec *batch.Record, topicField string, partition int) []byte {
	dst = append(append(dst, '{'), topicField...)
	dst = strconv.AppendInt(append(dst, `"partition":`...), int64(partition), 10)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), rec.Offset, 10)
	return append(strconv.AppendInt(append(dst, `,"timestamp":`...), rec.Timestamp, 10), ',')
}

func appendHeaders(dst []byte, headers batch.Headers) []byte {
	if headers.Len() == 0 {
		return dst
	}
	dst = append(dst, `,"headers":[`...)
	for name, value := range headers.All() {
		dst = append(appendPair(append(dst, '{'), name, value), "},"...)
	}
	dst[len(dst)-1] = ']'
	return dst
}

func headersBytes(headers batch.Headers) int {
	if headers.Len() == 0 {
		return 0
	}
	size := len(`,"headers":[`)
	for name, value := range headers.All() {
		size += len("{},") + pairBytes(name, value)
	}
	return size
}

func appendPair(dst, key, value []byte) []byte {
	dst = appendField(append(dst, `"key`...), key)
	return appendField(append(dst, `,"value`...), value)
}

func pairBytes(key, value []byte) int {
	return len(`"key,"value`) + fieldBytes(key) + fieldBytes(value)
}

// appendField ends a field's name, which depends on the bytes, and adds them.
func appendField(dst, b []byte) []byte {
	if b == nil {
		return append(dst, `":null`...)
	}
	plain := jsontext.PlainPrefix(b, jsontext.HighBits)
	if plain < len(b) && !utf8.Valid(b[plain:]) {
		return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), b), '"')
	}
	dst = append(append(dst, `":"`...), b[:plain]...)
	if plain < len(b) {
		dst = jsontext.AppendEscaped(dst, b[plain:])
	}
	return append(dst, '"')
}

func fieldBytes(b []byte) int {
	if b == nil {
		return len(`":null`)
	}
	rest := b[jsontext.PlainPrefix(b, jsontext.HighBits):]
	if len(rest) > 0 && !utf8.Valid(rest) {
		return len(`_base64":""`) + base64.StdEncoding.EncodedLen(len(b))
	}
	return len(`":""`) + len(b) - len(rest) + jsontext.EscapedLen(rest)
}

// digits is the width of v in decimal.
func digits(v int64) int {
	width, rest := 1, uint64(v)
	if v < 0 {
		width, rest = 2, -rest
	}
	for ; rest >= 10000; rest /= 10000 {
		width += 4
	}
	for ; rest >= 10; rest /= 10 {
		width++
	}
	return width
}
