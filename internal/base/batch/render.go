package batch

import "encoding/binary"

// AppendLines appends the values of all remaining records to dst, each followed
// by a newline. It is Next without the fields that plain lines never show.
// It may overwrite any of dst's spare capacity.
func (r *Reader) AppendLines(dst []byte) []byte {
	var rec Record
	for {
		// Where one record has headers or a key, the next is likely to.
		if useAVX2 && rec.Headers.Len() == 0 {
			written, used, left := renderLinesAVX2(dst[len(dst):cap(dst)], r.records[r.at:], r.left, r.span)
			dst, r.at, r.left = dst[:len(dst)+written], r.at+used, left
		}
		if rec.Key == nil {
			dst = r.appendPlainLines(dst)
		}
		if !r.Next(&rec) {
			return dst
		}
		dst = append(append(dst, rec.Value...), '\n')
	}
}

// appendPlainLines is the hot loop of a bulk read where there is no vector code. It takes the
// records that plain lines make: under 8 KiB, with no key or headers, and close in time and
// offset to the batch's first. It stops at any other, and at one that dst has no room for.
func (r *Reader) appendPlainLines(dst []byte) []byte {
	rest, left := r.records[r.at:], r.left
	for ; left > 0 && len(rest) > 9; left-- {
		// From its second byte on, a record holds the rest of its size, its attributes,
		// two deltas, a null key and the value's length. The top bits tell their widths.
		word := binary.LittleEndian.Uint64(rest[1:9])
		var valueAt, size, delta, length int
		switch long := rest[0]&0x81 == 0x80; {
		case long && word&0x80_81_ff_80_81_80_00_80 == 0x00_80_01_00_80_00_00_00:
			valueAt, size = 9, 2+twoByteNumber(uint64(rest[0])|word<<8)
			delta, length = twoByteNumber(word>>24), twoByteNumber(word>>48)
		case long && word&0x00_80_81_ff_81_80_00_80 == 0x00_00_80_01_00_00_00_00:
			valueAt, size = 8, 2+twoByteNumber(uint64(rest[0])|word<<8)
			delta, length = int(byte(word>>24)>>1), twoByteNumber(word>>40)
		case rest[0]&0x81 == 0 && word&0x81_ff_80_81_80_00 == 0x00_01_00_80_00_00:
			valueAt, size = 7, 1+int(rest[0]>>1)
			delta, length = twoByteNumber(word>>16), int(byte(word>>40)>>1)
		}
		end := valueAt + length + 1
		if size != end || end > len(rest) || rest[end-1] != 0 || int64(delta) >= r.span || length >= cap(dst)-len(dst) {
			break
		}
		// The header count that follows the value makes way for the newline.
		line, to := rest[valueAt:end], dst[len(dst):len(dst)+length+1]
		rest, dst = rest[end:], dst[:len(dst)+length+1]
		copy(to, line)
		to[len(to)-1] = '\n'
	}
	r.at, r.left = len(r.records)-len(rest), left
	return dst
}

// twoByteNumber decodes the varint in the two low bytes, which is not negative.
func twoByteNumber(word uint64) int { return int(word&0x7f>>1 | word&0x7f00>>2) }
