package ingest

import (
	"bytes"
	"context"
	"errors"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/produce"
	"topicfs/internal/source"
	"topicfs/internal/vfs/format"
)

// parsedLines stores lines of .kv or .jsonl.
type parsedLines struct {
	format   format.Format
	topic    *produce.Topic
	producer *produce.Producer
	json     format.Decoder
	rec      batch.Record
}

func (t *parsedLines) add(ctx context.Context, lines []byte, first bool) (used int, err error) {
	used = t.producer.AddSlices(ctx, lines, func(p *produce.Producer, from, to int) int {
		slice := parsedLines{format: t.format, topic: t.topic, producer: p}
		n, _ := slice.addUpTo(lines[from:], to-from, first && from == 0) // a refused line is parsed again below
		return from + n
	})
	more, err := t.addUpTo(lines[used:], len(lines)-used, first && used == 0)
	return used + more, err
}

// addUpTo adds the lines that start below a position. It returns where they end, or where a refused line starts.
func (t *parsedLines) addUpTo(lines []byte, position int, first bool) (used int, err error) {
	if t.format == format.KV {
		return t.addPairs(lines[:position], first)
	}
	for used < position {
		n := objectEnd(lines[used:])
		if n == 0 {
			break // only a slice that began inside an object finds no end
		}
		if err := t.addLine(lines[used:used+n-len(newline)], first && used == 0); err != nil {
			return used, err
		}
		used += n
	}
	return used, nil
}

// addPairs is the hot loop of .kv. It leaves any line that is out of the ordinary to addLine.
func (t *parsedLines) addPairs(lines []byte, first bool) (used int, err error) {
	var room [produce.MaxPairs]batch.Line
	for used < len(lines) {
		text := lines[used:]
		found := batch.FindLines(text, room[:])
		for rest := found; len(rest) > 0; first = false {
			added := 0
			if !first {
				added = t.producer.AddPairs(text, rest)
			}
			if added == 0 {
				if err := t.addLine(text[rest[0].Start:rest[0].End], first); err != nil {
					return used + rest[0].Start, err
				}
			}
			rest = rest[max(added, 1):]
		}
		used += found[len(found)-1].End + len(newline)
	}
	return used, nil
}

func (t *parsedLines) addLine(line []byte, first bool) error {
	chosen, blank, err := t.parse(line, first)
	if !blank && err == nil {
		_, err = t.producer.Add(&t.rec, chosen)
	}
	return err
}

// parse fills t.rec. A line that is too long is refused as that, whatever else is
// wrong with it, just as it is when it comes in pieces.
func (t *parsedLines) parse(line []byte, first bool) (chosen int, blank bool, err error) {
	if first {
		err = checkEncoding(line)
	}
	text := t.trim(line, first)
	switch {
	case err != nil:
	case first && t.format == format.KV && isPairsEndedByCR(line):
		err = format.ErrBareCR()
	case t.format == format.KV && splitKV(text, &t.rec):
		return source.AllPartitions, false, nil
	case t.blank(line, first):
		blank = true
	case t.format == format.KV:
		err = fault.Invalid.Errorf("there is no TAB between key and value").
			Remedy(`write KEY, a TAB and VALUE; to delete a key, use rm in keys/ or "value":null in append.jsonl`)
	default:
		if chosen, err = t.json.Parse(text, &t.rec); err == nil && int64(len(line)) <= format.MaxJSONLine(0) {
			return chosen, false, nil
		}
	}
	if tooLong := t.checkStart(line, first); errors.Is(tooLong, fault.TooLarge) {
		err = tooLong
	}
	return chosen, blank, err
}

// trim takes a byte order mark off any line of JSON, as concatenated files have, but
// off only the first line of .kv, since later it could be part of a key.
func (t *parsedLines) trim(line []byte, first bool) []byte {
	return trimEnds(line, first || t.format == format.JSONL)
}

// splitKV reports whether the line has a TAB. If not, it is all taken for the key.
func splitKV(line []byte, rec *batch.Record) bool {
	rec.Key, rec.Value, rec.Timestamp = line, nil, batch.NoTimestamp
	tab := bytes.IndexByte(line, '\t')
	if tab < 0 {
		return false
	}
	rec.Key, rec.Value = line[:tab], line[tab+1:]
	if tab == 0 {
		rec.Key = nil
	}
	return true
}

func (t *parsedLines) flush(ctx context.Context) (int, error) {
	defer t.json.Release(&t.rec, maxKeptBytes)
	return t.producer.Flush(ctx)
}

func (t *parsedLines) blank(line []byte, first bool) bool {
	for _, c := range t.trim(line, first) {
		if c != ' ' && c != '\r' && (c != '\t' || t.format == format.KV) {
			return false
		}
	}
	return true
}

func (t *parsedLines) checkStart(start []byte, first bool) error {
	if t.format == format.KV {
		var rec batch.Record
		splitKV(t.trim(start, first), &rec)
		return t.topic.CheckStart(rec.Key, rec.Value)
	}
	info := t.topic.Info()
	if limit := info.Settings.MaxMessageBytes; int64(len(start)) > format.MaxJSONLine(limit) {
		return fault.TooLarge.Errorf("the line is too long to hold a record within max.message.bytes (%d)", limit).
			Remedy("raise max.message.bytes in %s/config", info.Name)
	}
	return t.topic.CheckStart([]byte{}, nil)
}

func (t *parsedLines) check(_ context.Context, line []byte, first bool) error {
	defer t.json.Release(&t.rec, maxKeptBytes)
	chosen, blank, err := t.parse(line, first)
	if blank || err != nil {
		return err
	}
	return t.producer.Check(&t.rec, chosen)
}

// isPairsEndedByCR reports whether a line is really several of .kv that each end in a CR alone.
func isPairsEndedByCR(line []byte) bool {
	line, ended := bytes.CutSuffix(line, []byte("\r"))
	if !ended || bytes.IndexByte(line, '\r') < 0 {
		return false
	}
	for piece := range bytes.SplitSeq(line, []byte("\r")) {
		if len(piece) > 0 && bytes.IndexByte(piece, '\t') < 0 {
			return false
		}
	}
	return bytes.Count(line, []byte("\t")) > 1
}
