package format

import (
	"encoding/base64"
	"encoding/binary"
	"math/bits"
	"strconv"
	"unicode/utf8"

	"topicfs/internal/batch"
)

func appendJSON(dst []byte, rec *batch.Record, partition int) []byte {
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
	return append(dst, "}\n"...)
}

// jsonBytes is the size of what appendJSON renders, less the partition's digits.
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
	for b = b[plain:]; len(b) > 0; b = b[plain:] {
		if needsEscape(b[0]) {
			dst, plain = appendEscape(dst, b[0]), 1
		} else {
			plain = plainPrefix(b, 0)
			dst = append(dst, b[:plain]...)
		}
	}
	return append(dst, '"')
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
	for rest = rest[plainPrefix(rest, 0):]; len(rest) > 0; rest = rest[1+plainPrefix(rest[1:], 0):] {
		if shortEscape(rest[0]) != 0 {
			size += len(`\n`) - 1
		} else {
			size += len(`\u0000`) - 1
		}
	}
	return size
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

// plainPrefix counts the leading bytes that need no escape, eight at a time.
// With stopBits set to highBits it also stops at the first byte outside ASCII.
func plainPrefix(b []byte, stopBits uint64) int {
	at := 0
	for ; at+8 <= len(b); at += 8 {
		word := binary.LittleEndian.Uint64(b[at:])
		// Subtraction borrows only from bytes above a match, so the lowest bit is exact.
		below := (word - ' '*lowBits) | ((word ^ '"'*lowBits) - lowBits) | ((word ^ '\\'*lowBits) - lowBits)
		if found := below&^word&highBits | word&stopBits; found != 0 {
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
