package batch

import (
	"bytes"
	"slices"
)

// The loops over lines exist twice: here in plain Go, and in lines_amd64.s with AVX2. The vector
// code stops short of the end of its text, so that it never reads past it, and the plain code goes on from there.

// Line says where a line starts, and where its first TAB and its newline lie. Without a TAB, both are the newline.
type Line struct{ Start, Tab, End int }

// FindLines fills lines with the first ones of text that end in a newline, and returns that part of it.
func FindLines(text []byte, lines []Line) []Line {
	found, at := 0, 0
	if useAVX2 {
		found, at = findLinesAVX2(text, lines)
	}
	for ; found < len(lines); found++ {
		length := bytes.IndexByte(text[at:], '\n')
		if length < 0 {
			break
		}
		tab := bytes.IndexByte(text[at:at+length], '\t')
		if tab < 0 {
			tab = length
		}
		lines[found] = Line{Start: at, Tab: at + tab, End: at + length}
		at += length + 1
	}
	return lines[:found]
}

// AddLines appends a record without a key for each line of text that ends in a
// newline, and returns the bytes used. It stops at a line longer than maxLength.
func (b *Builder) AddLines(text []byte, timestamp int64, maxLength int) int {
	rec := Record{Timestamp: timestamp}
	used := 0
	for {
		n := bytes.IndexByte(text[used:], '\n')
		if n < 0 || n > maxLength {
			return used
		}
		rec.Value = text[used : used+n]
		b.Add(&rec)
		used += n + 1
		if b.open.baseTimestamp == timestamp {
			used += b.fillWithLines(text[used:], maxLength)
		}
	}
}

// Pair is a record whose key and value lie on either side of a line's TAB, and the builder that is to get it.
type Pair struct {
	Line
	To *Builder
}

// AddPairs adds each of some pairs in a text to its builder.
func AddPairs(text []byte, pairs []Pair, timestamp int64) {
	for len(pairs) > 0 {
		if useAVX2 {
			pairs = pairs[layOutPairsAVX2(text, pairs, timestamp):]
		}
		if len(pairs) > 0 {
			p := pairs[0]
			p.To.addPair(text[p.Start:p.Tab], text[p.Tab+1:p.End], timestamp)
			pairs = pairs[1:]
		}
	}
}

// addPair is Add, cut down to short records that fit in the open batch and share its timestamp.
func (b *Builder) addPair(key, value []byte, timestamp int64) {
	at, size, delta := len(b.set.Data), len(key)+len(value)+pairFraming, int(b.next-b.base)
	fits := b.open.count > 0 && at+size <= b.open.start+b.shape.TargetBytes
	if !fits || size > twoBytes || delta >= threeBytes || timestamp != b.open.baseTimestamp || timestamp != b.open.maxTimestamp {
		b.Add(&Record{Timestamp: timestamp, Key: key, Value: value})
		return
	}
	data := slices.Grow(b.set.Data, size)[:at+size]
	at = putShort(data, at, 3+shortBytes(delta)+shortBytes(len(key))+len(key)+shortBytes(len(value))+len(value))
	data[at], data[at+1] = 0, 0
	at = putShort(data, at+2, delta)
	at = putShort(data, at, len(key))
	at += copy(data[at:], key)
	at = putShort(data, at, len(value))
	at += copy(data[at:], value)
	data[at] = 0
	b.set.Data = data[:at+1]
	b.next++
	b.open.count++
	b.open.digest.LineBytes += int64(len(value)) + 1
}

const (
	// lineFraming is the most that fillWithLines adds to a line, with both lengths in two bytes and the offset delta in three.
	lineFraming = 11
	// pairFraming is the same for addPair, whose key has a length too.
	pairFraming = lineFraming + 1
	// vectorBytes is how much the vector code reads or writes at a time.
	vectorBytes = 64
)

// fillWithLines is the hot loop of a bulk append: Add, cut down to short lines
// that fit in the open batch and share its base timestamp.
func (b *Builder) fillWithLines(text []byte, maxLength int) int {
	maxLength = min(maxLength, twoBytes-lineFraming)
	at := len(b.set.Data)
	room := max(min(b.open.start+b.shape.TargetBytes-at, (len(text)+1)*lineFraming), 0)
	data := slices.Grow(b.set.Data, room+vectorBytes)[:at+room]

	delta, used := int(b.next-b.base), 0
	if useAVX2 {
		var written int
		written, used, delta = layOutLinesAVX2(data[at:], text, delta, maxLength)
		at += written
	}
	for ; delta < threeBytes; delta++ {
		n := bytes.IndexByte(text[used:], '\n')
		if uint(n) > uint(maxLength) || at+n+lineFraming > len(data) {
			break
		}
		// Attributes, timestamp delta, null key and header count take a byte each.
		at = putShort(data, at, 4+shortBytes(delta)+shortBytes(n)+n)
		data[at], data[at+1] = 0, 0
		at = putShort(data, at+2, delta)
		data[at] = nullLength
		at = putShort(data, at+1, n)
		at += copy(data[at:], text[used:used+n])
		data[at] = 0
		at++
		used += n + 1
	}
	added := b.base + int64(delta) - b.next
	b.set.Data = data[:at]
	b.next += added
	b.open.count += int(added)
	b.open.digest.LineBytes += int64(used)
	return used
}

// The numbers from 0 up to these fit in a varint of that size.
const oneByte, twoBytes, threeBytes = 1 << 6, 1 << 13, 1 << 20

func shortBytes(v int) int {
	switch {
	case v < oneByte:
		return 1
	case v < twoBytes:
		return 2
	}
	return 3
}

// putShort encodes a varint that is at least 0 and below threeBytes.
func putShort(data []byte, at, v int) int {
	if v < oneByte {
		data[at] = byte(v << 1)
		return at + 1
	}
	data[at] = byte(v<<1) | 0x80
	if v < twoBytes {
		data[at+1] = byte(v >> 6)
		return at + 2
	}
	data[at+1], data[at+2] = byte(v>>6)|0x80, byte(v>>13)
	return at + 3
}
