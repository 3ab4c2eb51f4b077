package format

import (
	"context"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"

	"topicfs/internal/base/batch"
)

// Long is .long as a file's name picks it. It names no topic: render with one from NewLong.
var Long = NewLong("")

// NewLong returns a topic's .long, whose lines have the time, topic, partition, offset, key and value, with TABs between them.
func NewLong(topic string) Format { return long{string(appendShown(nil, []byte(topic)))} }

type long struct{ topic string }

// absent stands for a null key or value, and for a missing timestamp.
const absent = "-"

func (long) Suffix() string { return ".long" }
func (f long) Bound() Bound { return Bound{PerByte: len(`\x00`), PerRecord: 80 + len(f.topic)} }

// Measure has the width of the topic and the partition in its name, since either changes when a folder is renamed.
func (f long) Measure(partition int) batch.Measure {
	width := len(f.topic) + digits(int64(partition))
	return batch.Measure{Name: "long1w" + strconv.Itoa(width), Size: func(rec *batch.Record) int64 {
		return int64(width + len("\t\t\t\t\t\n") + timeBytes(rec.Timestamp) + digits(rec.Offset) + shownBytes(rec.Key) + shownBytes(rec.Value))
	}}
}

func (f long) Append(_ context.Context, dst []byte, rec *batch.Record, partition int) ([]byte, error) {
	dst = append(appendShown(f.appendPlace(dst, rec, partition), rec.Key), '\t')
	return append(appendShown(dst, rec.Value), '\n'), nil
}

// appendPlace starts a line, up to its key.
func (f long) appendPlace(dst []byte, rec *batch.Record, partition int) []byte {
	dst = append(append(appendTime(dst, rec.Timestamp), '\t'), f.topic...)
	dst = strconv.AppendInt(append(dst, '\t'), int64(partition), 10)
	return append(strconv.AppendInt(append(dst, '\t'), rec.Offset, 10), '\t')
}

// pieces returns nil if only the headers are large, which the format leaves out.
func (f long) pieces(rec *batch.Record, partition int) *Pieces {
	if len(rec.Key)+len(rec.Value) < largeBytes {
		return nil
	}
	p := new(Pieces)
	p.addText(f.appendPlace(nil, rec, partition))
	p.addShown(rec.Key)
	p.addText([]byte("\t"))
	p.addShown(rec.Value)
	p.addText([]byte("\n"))
	return p
}

// addShown cuts text only between characters, since half of one would be escaped.
func (p *Pieces) addShown(text []byte) {
	p.left += int64(shownBytes(text))
	for len(text) > pieceBytes {
		cut := pieceBytes
		for back := range utf8.UTFMax {
			if utf8.RuneStart(text[pieceBytes-back]) {
				cut -= back
				break
			}
		}
		p.queue, text = append(p.queue, stretch{text[:cut], appendShown}), text[cut:]
	}
	p.queue = append(p.queue, stretch{text, appendShown})
}

func appendTime(dst []byte, millis int64) []byte {
	if millis < 0 {
		return append(dst, absent...)
	}
	// Go has a fast path for this layout, but none for one with milliseconds.
	dst = time.UnixMilli(millis).UTC().AppendFormat(dst, time.RFC3339)
	return append(dst[:len(dst)-len("Z")], '.', '0'+byte(millis/100%10), '0'+byte(millis/10%10), '0'+byte(millis%10), 'Z')
}

func timeBytes(millis int64) int {
	const year10000 = 253402300800000
	if 0 <= millis && millis < year10000 {
		return len("2006-01-02T15:04:05.000Z")
	}
	return len(appendTime(nil, millis))
}

// appendShown escapes each byte that could end a line or a field, drive a terminal, or turn the text around.
func appendShown(dst, text []byte) []byte {
	if text == nil {
		return append(dst, absent...)
	}
	for {
		plain := plainBytes(text)
		if dst = append(dst, text[:plain]...); plain == len(text) {
			return dst
		}
		dst, text = append(dst, escapes[text[plain]]...), text[plain+1:]
	}
}

func shownBytes(text []byte) (size int) {
	if text == nil {
		return len(absent)
	}
	for {
		plain := plainBytes(text)
		if size += plain; plain == len(text) {
			return size
		}
		size, text = size+len(escapes[text[plain]]), text[plain+1:]
	}
}

var escapes = func() (all [256]string) {
	for b := range all {
		all[b] = `\x` + strconv.FormatInt(int64(b)+0x100, 16)[1:]
	}
	all['\t'], all['\n'], all['\r'] = `\t`, `\n`, `\r`
	return all
}()

// plainBytes counts the bytes before the first that must be escaped. Once a character's first byte has been, its others are no UTF-8, and follow.
func plainBytes(text []byte) (count int) {
	for count < len(text) {
		if c := text[count]; ' ' <= c && c <= '~' {
			count++
			continue
		}
		r, size := utf8.DecodeRune(text[count:])
		if size == 1 || unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
			break
		}
		count += size
	}
	return count
}
