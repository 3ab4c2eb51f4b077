package schema

import (
	"encoding/binary"
	"errors"
	"math"
	"strconv"
	"sync"
	"unicode/utf8"

	"topicfs/internal/vfs/format/internal/jsontext"
)

var (
	errCutShort = errors.New("the data ends too soon")
	errMismatch = errors.New("the data does not match the schema")
	errLeftOver = errors.New("there are bytes left after the data")
)

// avroData is a value in Avro's binary encoding on its way to JSON. The first failure sticks.
type avroData struct {
	in, out      []byte
	limit, depth int
	err          error
}

// avroReader moves one value of some type from in to out.
type avroReader func(*avroData)

var avroPool = sync.Pool{New: func() any { return new(avroData) }}

func (read avroReader) decode(dst, payload []byte, limit int) ([]byte, error) {
	d := avroPool.Get().(*avroData)
	d.in, d.out, d.limit = payload, dst, limit
	read(d)
	if len(d.in) > 0 {
		d.fail(errLeftOver)
	}
	dst, err := d.out, d.err
	*d = avroData{}
	avroPool.Put(d)
	return dst, err
}

func (d *avroData) fail(err error) {
	if d.err == nil {
		d.err = err
	}
	d.in = nil
}

// keep takes the result of appending to d.out.
func (d *avroData) keep(out []byte, err error) {
	d.out = out
	if err != nil {
		d.fail(err)
	}
}

// goesOn is asked before each field and item. Since each adds text, the limit also
// ends an array of billions of nulls, which takes no bytes of data.
func (d *avroData) goesOn() bool {
	if len(d.out) > d.limit {
		d.fail(errTooLarge)
	}
	return d.err == nil
}

func (d *avroData) open(bracket byte) {
	d.depth++
	if d.depth > maxDepth {
		d.fail(errTooDeep)
	}
	d.out = append(d.out, bracket)
}

func (d *avroData) close(bracket byte) {
	d.depth--
	d.out = append(d.out, bracket)
}

func (d *avroData) long() int64 {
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

func (d *avroData) int() int64 {
	v := d.long()
	if v != int64(int32(v)) {
		d.fail(errMismatch)
	}
	return v
}

// take returns nil after a failure.
func (d *avroData) take(size int64) (b []byte) {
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

var avroPrimitives = map[string]avroReader{
	"null":   func(d *avroData) { d.out = append(d.out, "null"...) },
	"int":    func(d *avroData) { d.out = strconv.AppendInt(d.out, d.int(), 10) },
	"long":   func(d *avroData) { d.out = strconv.AppendInt(d.out, d.long(), 10) },
	"bytes":  func(d *avroData) { d.out = appendBytes(d.out, d.take(d.long())) },
	"string": readString,
	"boolean": func(d *avroData) {
		if b := d.take(1); b != nil && b[0] <= 1 {
			d.out = strconv.AppendBool(d.out, b[0] == 1)
		} else {
			d.fail(errMismatch)
		}
	},
	"float": func(d *avroData) {
		if b := d.take(4); b != nil {
			d.out = appendFloat(d.out, float64(math.Float32frombits(binary.LittleEndian.Uint32(b))), 32)
		}
	},
	"double": func(d *avroData) {
		if b := d.take(8); b != nil {
			d.out = appendFloat(d.out, math.Float64frombits(binary.LittleEndian.Uint64(b)), 64)
		}
	},
}

func readString(d *avroData) {
	d.keep(appendText(d.out, d.take(d.long()), d.limit))
}

// appendText sizes a long string first, since escapes can make it six times as long.
func appendText(dst, text []byte, limit int) ([]byte, error) {
	if jsontext.PlainPrefix(text, jsontext.HighBits) == len(text) {
		return append(append(append(dst, '"'), text...), '"'), nil
	}
	if !utf8.Valid(text) {
		return dst, errNotText
	}
	if room := limit - len(dst); len(text) > room/len(`\u0000`) && jsontext.EscapedLen(text) > room {
		return dst, errTooLarge
	}
	return jsontext.AppendString(dst, text), nil
}

type avroField struct {
	label []byte // all that comes before the value
	read  avroReader
}

func readRecord(fields []avroField) avroReader {
	return func(d *avroData) {
		d.open('{')
		for i := 0; i < len(fields) && d.goesOn(); i++ {
			d.out = append(d.out, fields[i].label...)
			fields[i].read(d)
		}
		d.close('}')
	}
}

// readUnion also serves an enum, whose symbols are chosen by number in the same way.
func readUnion(branches []avroReader) avroReader {
	return func(d *avroData) {
		if i := d.long(); d.err == nil && i >= 0 && i < int64(len(branches)) {
			branches[i](d)
		} else {
			d.fail(errMismatch)
		}
	}
}

func readEntry(value avroReader) avroReader {
	return func(d *avroData) {
		readString(d)
		d.out = append(d.out, ':')
		value(d)
	}
}

// readBlocks reads an array or a map.
func readBlocks(open, closing byte, item avroReader) avroReader {
	return func(d *avroData) {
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
