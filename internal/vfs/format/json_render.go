package format

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"math/bits"
	"strconv"
	"unicode/utf8"

	"topicfs/internal/base/batch"
)

type jsonl struct{}

func (*jsonl) Suffix() string { return ".jsonl" }
func (*jsonl) Bound() Bound   { return Bound{PerByte: len(`\u0000`), PerRecord: 160} }

// Measure has the partition's width in its name, so that a folder renamed from 9 to 10 is measured afresh.
func (*jsonl) Measure(partition int) batch.Measure {
	width := digits(int64(partition))
	size := func(rec *batch.Record) int64 { return int64(width + jsonBytes(rec)) }
	return batch.Measure{Name: "jsonl1w" + strconv.Itoa(width), Size: size}
}

func (*jsonl) Append(_ context.Context, dst []byte, rec *batch.Record, partition int) ([]byte, error) {
	dst = strconv.AppendInt(append(dst, `{"partition":`...), int64(partition), 10)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), rec.Offset, 10)
	dst = strconv.AppendInt(append(dst, `,"timestamp":`...), rec.Timestamp, 10)
	dst = appendPair(append(dst, ','), rec.Key, rec.Value)
	if rec.Headers.Len() > 0 {
		dst = append(dst, `,"headers":[`...)
		for name, value := range rec.Headers.All() {
			dst = append(appendPair(append(dst, '{'), name, value), "},"...)
		}
		dst[len(dst)-1] = ']'
	}
	return append(dst, "}\n"...), nil
}

// jsonBytes is the size of what Append renders, less the partition's digits.
func jsonBytes(rec *batch.Record) int {
	size := len(`{"partition":,"offset":,"timestamp":,}`+"\n") +
		digits(rec.Offset) + digits(rec.Timestamp) + pairBytes(rec.Key, rec.Value)
	if rec.Headers.Len() > 0 {
		size += len(`,"headers":[`)
		for name, value := range rec.Headers.All() {
			size += len("{},") + pairBytes(name, value)
		}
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
	plain := plainPrefix(b, highBits)
	if plain < len(b) && !utf8.Valid(b[plain:]) {
		return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), b), '"')
	}
	dst = append(append(dst, `":"`...), b[:plain]...)
	if plain < len(b) {
		dst = appendEscaped(dst, b[plain:])
	}
	return append(dst, '"')
}

// appendEscaped copies a word at a time, and backs up to the first byte that needs an escape.
func appendEscaped(dst, b []byte) []byte {
	for len(b) >= 8 {
		word := binary.LittleEndian.Uint64(b)
		dst = binary.LittleEndian.AppendUint64(dst, word)
		found := firstToEscape(word)
		if found == 0 {
			b = b[8:]
			continue
		}
		plain := bits.TrailingZeros64(found) / 8
		if c := b[plain]; c >= ' ' {
			dst = append(dst[:len(dst)-8+plain], '\\', c)
		} else {
			dst = appendEscape(dst[:len(dst)-8+plain], c)
		}
		b = b[plain+1:]
	}
	for _, c := range b {
		if needsEscape(c) {
			dst = appendEscape(dst, c)
		} else {
			dst = append(dst, c)
		}
	}
	return dst
}

func fieldBytes(b []byte) int {
	if b == nil {
		return len(`":null`)
	}
	rest := b[plainPrefix(b, highBits):]
	if len(rest) > 0 && !utf8.Valid(rest) {
		return len(`_base64":""`) + base64.StdEncoding.EncodedLen(len(b))
	}
	size := len(`":""`) + len(b)
	for ; len(rest) >= 8; rest = rest[8:] {
		word := binary.LittleEndian.Uint64(rest)
		if zeroBytes(word&^(0x1f*lowBits)) != 0 {
			size += escapeBytes(rest[:8])
		} else {
			size += bits.OnesCount64(zeroBytes(word^'"'*lowBits) | zeroBytes(word^'\\'*lowBits))
		}
	}
	return size + escapeBytes(rest)
}

// escapeBytes is how much longer escapes make b.
func escapeBytes(b []byte) (extra int) {
	for _, c := range b {
		switch {
		case !needsEscape(c):
		case shortEscape(c) != 0:
			extra += len(`\n`) - 1
		default:
			extra += len(`\u0000`) - 1
		}
	}
	return extra
}

func appendEscape(dst []byte, c byte) []byte {
	const hex = "0123456789abcdef"
	if letter := shortEscape(c); letter != 0 {
		return append(dst, '\\', letter)
	}
	return append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
}

// shortEscape returns the letter that stands for c, which needs an escape, or else 0.
func shortEscape(c byte) byte {
	const letters = "btn\x00fr" // from backspace on
	switch {
	case c >= ' ':
		return c
	case c >= '\b' && c <= '\r':
		return letters[c-'\b']
	default:
		return 0
	}
}

func needsEscape(c byte) bool { return c < ' ' || c == '"' || c == '\\' }

// A bit in each byte of a word.
const (
	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
)

// zeroBytes sets the high bit of exactly those bytes of a word that are zero.
func zeroBytes(word uint64) uint64 {
	const lowSeven = 0x7f * lowBits
	return ^((word&lowSeven + lowSeven) | word) & highBits
}

// firstToEscape sets the high bit of a word's first byte that needs an escape.
// Later bytes may be marked wrongly, since subtraction borrows from them.
func firstToEscape(word uint64) uint64 {
	below := (word - ' '*lowBits) | ((word ^ '"'*lowBits) - lowBits) | ((word ^ '\\'*lowBits) - lowBits)
	return below &^ word & highBits
}

// plainPrefix counts the leading bytes that need no escape, eight at a time.
// With stopBits set to highBits it also stops at the first byte outside ASCII.
func plainPrefix(b []byte, stopBits uint64) int {
	at := 0
	for ; at+8 <= len(b); at += 8 {
		word := binary.LittleEndian.Uint64(b[at:])
		if found := firstToEscape(word) | word&stopBits; found != 0 {
			return at + bits.TrailingZeros64(found)/8
		}
	}
	for at < len(b) && !needsEscape(b[at]) && b[at]&byte(stopBits) == 0 {
		at++
	}
	return at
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
