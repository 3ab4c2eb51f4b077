package batch

import "encoding/binary"

// shortLimit is above every varint of up to three bytes, before its zigzag is undone.
const shortLimit = 1 << 21

// shortVarint reads up to three bytes of a varint, and leaves it in zigzag form: twice the number if that
// is not negative, and otherwise odd. A longer one gives shortLimit or more. data must have four bytes from at on.
func shortVarint(data []byte, at int) (zigzagged, next int) {
	word := int(binary.LittleEndian.Uint32(data[at : at+4]))
	if word&0x80 == 0 {
		return word & 0x7f, at + 1
	}
	if word&0x8000 == 0 {
		return word&0x7f | word>>1&0x3f80, at + 2
	}
	return word&0x7f | word>>1&0x3f80 | word>>2&0x3fc000, at + 3
}

// overrunBytes covers how far shortVarint may read past the end of a malformed record before that is noticed.
const overrunBytes = 16

// acceptUsual is the hot loop of a Produce. It does what checkNext does, without decoding, for records whose numbers
// all fit in three bytes. It refuses nothing: it stops at any other record, or one that is at fault, and leaves it to checkNext.
func (c *recordCheck) acceptUsual() {
	r := c.records
	data, from, index := r.records, r.at, c.index
	lineBytes, lastEnd := 0, len(data)-overrunBytes
	// Neighbours mostly share a timestamp, and then a verdict.
	judgedDelta, judgedKeyless := -1, false
	for count := index + r.left; index < count && from < lastEnd; index++ {
		size, at := shortVarint(data, from)
		end := at + size>>1
		if size&1 != 0 || end > lastEnd || int64(size>>1) > c.maxRecordBytes {
			break
		}
		timeDelta, at := shortVarint(data, at+1) // past the attributes, which are unused
		offsetDelta, at := shortVarint(data, at)
		key, at := shortVarint(data, at)
		if at += key >> 1; at >= end || offsetDelta != 2*index || !isFieldLength(key) {
			break
		}
		value, at := shortVarint(data, at)
		if at += value >> 1; at >= end || size|timeDelta|offsetDelta|key|value >= shortLimit || !isFieldLength(value) {
			break
		}
		if (data[at] != 0 || at+1 != end) && !usualHeaders(data, at, end) {
			break
		}
		if keyless := key == nullLength; timeDelta != judgedDelta || keyless != judgedKeyless {
			if !c.acceptTime(r.baseTimestamp+int64(timeDelta>>1^-(timeDelta&1)), keyless) {
				break
			}
			judgedDelta, judgedKeyless = timeDelta, keyless
		}
		lineBytes += value>>1 + 1
		from = end
	}
	c.digest.LineBytes += int64(lineBytes)
	r.at, r.left, c.index = from, r.left-(index-c.index), index
}

// isFieldLength reports whether a length in zigzag form is null or not negative. Half of it is then the field's size.
func isFieldLength(zigzagged int) bool { return zigzagged&1 == 0 || zigzagged == nullLength }

// usualHeaders reports whether data[at:end] is a count and exactly that many headers, each with a name.
func usualHeaders(data []byte, at, end int) bool {
	count, at := shortVarint(data, at)
	if count&1 != 0 || count >= shortLimit {
		return false
	}
	for range count >> 1 {
		var name, value int
		name, at = shortVarint(data, at)
		if at += name >> 1; at >= end || name&1 != 0 {
			return false
		}
		value, at = shortVarint(data, at)
		if at += value >> 1; at > end || name|value >= shortLimit || !isFieldLength(value) {
			return false
		}
	}
	return at == end
}

// acceptTime notes a record's timestamp if Judge has nothing to say of it.
func (c *recordCheck) acceptTime(timestamp int64, keyless bool) bool {
	rec := Record{Timestamp: timestamp}
	if !keyless {
		rec.Key = []byte{}
	}
	if Judge(&rec, c.topic, c.now) != Accepted {
		return false
	}
	c.digest.MinTimestamp, c.maxTimestamp = min(c.digest.MinTimestamp, timestamp), max(c.maxTimestamp, timestamp)
	return true
}
