package schema

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/avro"
)

const secondsPerDay = 24 * 60 * 60

// clock says how a logical type of time counts, and which parts are written.
type clock struct {
	perSecond int64
	date      bool
	zone      string
}

var clocks = map[string]clock{
	"time-millis": {1e3, false, ""}, "time-micros": {1e6, false, ""},
	"timestamp-millis": {1e3, true, "Z"}, "timestamp-micros": {1e6, true, "Z"}, "timestamp-nanos": {1e9, true, "Z"},
	"local-timestamp-millis": {1e3, true, ""}, "local-timestamp-micros": {1e6, true, ""}, "local-timestamp-nanos": {1e9, true, ""},
}

// withLogicalType returns plain for a logical type that is unknown or misplaced, as Avro's specification asks.
func withLogicalType(node *avro.SchemaNode, plain decoder) decoder {
	if !node.OkLogicalType() {
		return plain
	}
	if c, ok := clocks[node.LogicalType]; ok {
		return func(d *decoding) { d.out = c.append(d.out, d.long()) }
	}
	switch size, scale := int64(node.Size), node.Scale; {
	case node.LogicalType == "date":
		return readDate
	case node.LogicalType == "decimal" && node.Type == "fixed":
		return func(d *decoding) { d.decimal(d.take(size), scale) }
	case node.LogicalType == "decimal":
		return func(d *decoding) { d.decimal(d.take(d.long()), scale) }
	case node.LogicalType == "big-decimal":
		return readBigDecimal
	case node.LogicalType == "duration":
		return readDuration
	case node.LogicalType == "uuid" && node.Type == "fixed":
		return readUUID
	}
	return plain
}

// hasDate reports whether a time lies in the years 1 to 9999. Any other, such as a
// Long.MAX_VALUE that stands for never, stays a number.
func hasDate(seconds int64) bool { return seconds >= -62135596800 && seconds <= 253402300799 }

func readDate(d *decoding) {
	if days := d.int(); d.err == nil && hasDate(days*secondsPerDay) {
		d.out = append(appendDate(append(d.out, '"'), days*secondsPerDay), '"')
	} else {
		d.out = strconv.AppendInt(d.out, days, 10)
	}
}

// append writes RFC 3339 with all of the type's digits, so that times sort as text.
func (c clock) append(dst []byte, ticks int64) []byte {
	seconds, fraction := ticks/c.perSecond, ticks%c.perSecond
	if fraction < 0 {
		seconds, fraction = seconds-1, fraction+c.perSecond
	}
	ofDay := (seconds%secondsPerDay + secondsPerDay) % secondsPerDay
	if !hasDate(seconds) || !c.date && seconds != ofDay {
		return strconv.AppendInt(dst, ticks, 10)
	}
	dst = append(dst, '"')
	if c.date {
		dst = append(appendDate(dst, seconds), 'T')
	}
	dst = append(appendTwo(append(appendTwo(dst, int(ofDay/3600)), ':'), int(ofDay/60%60)), ':')
	dst = appendTwo(dst, int(ofDay%60))
	// Adding perSecond puts a 1 before the fraction's leading zeros. The decimal point then replaces that 1.
	point := len(dst)
	dst = strconv.AppendInt(dst, c.perSecond+fraction, 10)
	dst[point] = '.'
	return append(append(dst, c.zone...), '"')
}

func appendDate(dst []byte, seconds int64) []byte {
	year, month, day := time.Unix(seconds, 0).UTC().Date()
	dst = append(appendTwo(appendTwo(dst, year/100), year%100), '-')
	return appendTwo(append(appendTwo(dst, int(month)), '-'), day)
}

func appendTwo(dst []byte, n int) []byte { return append(dst, byte('0'+n/10), byte('0'+n%10)) }

// readBigDecimal reads bytes that hold the unscaled number as bytes, and then its scale.
func readBigDecimal(d *decoding) {
	size := d.long()
	end := int64(len(d.in)) - size
	d.decimal(d.take(d.long()), int(d.int()))
	if int64(len(d.in)) != end {
		d.fail(errMismatch)
	}
}

func readDuration(d *decoding) {
	if b, at := d.take(12), binary.LittleEndian.Uint32; b != nil {
		d.out = fmt.Appendf(d.out, `{"months":%d,"days":%d,"milliseconds":%d}`, at(b), at(b[4:]), at(b[8:]))
	}
}

func readUUID(d *decoding) {
	if b := d.take(16); b != nil {
		d.out = append(appendUUID(append(d.out, '"'), b), '"')
	}
}
