// Package jsontext writes and sizes the strings of JSON, eight bytes at a time.
package jsontext

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/bits"
)

// AppendString appends text, which is UTF-8, in quotes.
func AppendString(dst, text []byte) []byte { return append(AppendEscaped(append(dst, '"'), text), '"') }

// AppendEscaped copies a word at a time, and backs up to the first byte that needs an escape.
func AppendEscaped(dst, b []byte) []byte {
	for len(b) >= 8 {
		word := binary.LittleEndian.Uint64(b)
		dst = binary.LittleEndian.AppendUint64(dst, word)
		found := FirstToEscape(word)
		if found == 0 {
			b = b[8:]
			continue
		}
		plain := bits.TrailingZeros64(found) / 8
		if c := b[plain]; c >= ' ' {
			dst = append(dst[:len(dst)-8+plain], '\\', c)
		} else {
			dst = append(dst[:len(dst)-8+plain], escapes[c]...)
		}
		b = b[plain+1:]
	}
	for _, c := range b {
		if needsEscape(c) {
			dst = append(dst, escapes[c]...)
		} else {
			dst = append(dst, c)
		}
	}
	return dst
}

// EscapedLen is the size of what AppendEscaped appends.
func EscapedLen(rest []byte) int {
	size := len(rest)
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
		extra += max(len(escapes[c])-1, 0)
	}
	return extra
}

// escapes has the text for each byte that needs an escape, and is empty for the others.
var escapes = func() [256]string {
	table := [256]string{'"': `\"`, '\\': `\\`, '\b': `\b`, '\f': `\f`, '\n': `\n`, '\r': `\r`, '\t': `\t`}
	for c := range ' ' {
		table[c] = cmp.Or(table[c], fmt.Sprintf(`\u%04x`, c))
	}
	return table
}()

func needsEscape(c byte) bool { return c < ' ' || c == '"' || c == '\\' }

// HighBits and lowBits have a bit in each byte of a word.
const HighBits, lowBits = 0x8080808080808080, 0x0101010101010101

// zeroBytes sets the high bit of exactly those bytes of a word that are zero.
func zeroBytes(word uint64) uint64 {
	const lowSeven = 0x7f * lowBits
	return ^((word&lowSeven + lowSeven) | word) & HighBits
}

// FirstToEscape sets the high bit of a word's first byte that needs an escape.
// Later bytes may be marked wrongly, since subtraction borrows from them.
func FirstToEscape(word uint64) uint64 {
	below := (word - ' '*lowBits) | ((word ^ '"'*lowBits) - lowBits) | ((word ^ '\\'*lowBits) - lowBits)
	return below &^ word & HighBits
}

// PlainPrefix counts the leading bytes that need no escape, eight at a time.
// With stopBits set to HighBits it also stops at the first byte outside ASCII.
func PlainPrefix(b []byte, stopBits uint64) int {
	at := 0
	for ; at+8 <= len(b); at += 8 {
		word := binary.LittleEndian.Uint64(b[at:])
		if found := FirstToEscape(word) | word&stopBits; found != 0 {
			return at + bits.TrailingZeros64(found)/8
		}
	}
	for at < len(b) && !needsEscape(b[at]) && b[at]&byte(stopBits) == 0 {
		at++
	}
	return at
}
