package schema

import (
	"encoding/binary"
	"math"
	"strconv"
)

// This file has the decoders for Avro's binary encoding.

func (d *decoding) open(bracket byte) {
	d.depth++
	if d.depth > maxDepth {
		d.fail(errTooDeep)
	}
	d.out = append(d.out, bracket)
}

func (d *decoding) close(bracket byte) {
	d.depth--
	d.out = append(d.out, bracket)
}

func (d *decoding) long() int64 {
	v, n := binary.Varint(d.in)
	switch {
	case n == 0:
		d.fail(errCutShort)
	case n < 0:
		d.fail(errMismatch)
	default:
		d.in = d.in[n:]
	}
	return v
}

func (d *decoding) int() int64 {
	v := d.long()
	if v != int64(int32(v)) {
		d.fail(errMismatch)
	}
	return v
}

// take returns nil after a failure.
func (d *decoding) take(size int64) (b []byte) {
	switch {
	case size < 0:
		d.fail(errMismatch)
	case size > int64(len(d.in)):
		d.fail(errCutShort)
	case size > int64(d.limit-len(d.out)):
		d.fail(errTooLarge)
	default:
		b, d.in = d.in[:size], d.in[size:]
	}
	return b
}

var avroPrimitives = map[string]decoder{
	"null":   func(d *decoding) { d.out = append(d.out, "null"...) },
	"int":    func(d *decoding) { d.out = strconv.AppendInt(d.out, d.int(), 10) },
	"long":   func(d *decoding) { d.out = strconv.AppendInt(d.out, d.long(), 10) },
	"bytes":  func(d *decoding) { d.out = appendBytes(d.out, d.take(d.long())) },
	"string": func(d *decoding) { d.text(d.take(d.long())) },
	"boolean": func(d *decoding) {
		if b := d.take(1); b != nil && b[0] <= 1 {
			d.out = strconv.AppendBool(d.out, b[0] == 1)
		} else {
			d.fail(errMismatch)
		}
	},
	"float": func(d *decoding) {
		if b := d.take(4); b != nil {
			d.out = appendFloat(d.out, float64(math.Float32frombits(binary.LittleEndian.Uint32(b))), 32)
		}
	},
	"double": func(d *decoding) {
		if b := d.take(8); b != nil {
			d.out = appendFloat(d.out, math.Float64frombits(binary.LittleEndian.Uint64(b)), 64)
		}
	},
}

type avroField struct {
	label []byte // all that comes before the value
	read  decoder
}

func readRecord(fields []avroField) decoder {
	return func(d *decoding) {
		d.open('{')
		for i := 0; i < len(fields) && d.goesOn(); i++ {
			d.out = append(d.out, fields[i].label...)
			fields[i].read(d)
		}
		d.close('}')
	}
}

// readUnion also serves an enum, whose symbols are chosen by number in the same way.
func readUnion(branches []decoder) decoder {
	return func(d *decoding) {
		if i := d.long(); d.err == nil && i >= 0 && i < int64(len(branches)) {
			branches[i](d)
		} else {
			d.fail(errMismatch)
		}
	}
}

func readEntry(value decoder) decoder {
	return func(d *decoding) {
		d.text(d.take(d.long()))
		d.out = append(d.out, ':')
		value(d)
	}
}

// readBlocks reads an array or a map.
func readBlocks(open, closing byte, item decoder) decoder {
	return func(d *decoding) {
		d.open(open)
		first := len(d.out)
		for count := d.long(); count != 0 && d.err == nil; count = d.long() {
			items := uint64(count)
			if count < 0 { // such a block also gives its size
				items = -items
				d.long()
			}
			for ; items > 0 && d.goesOn(); items-- {
				if len(d.out) > first {
					d.out = append(d.out, ',')
				}
				item(d)
			}
		}
		d.close(closing)
	}
}
