package ingest

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"sync"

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

// add has another goroutine parse and encode the second half of a large write.
func (t *parsedLines) add(_ context.Context, lines []byte, first bool) (used int, err error) {
	producer, join := t.producer.Fork(len(lines))
	if producer == nil {
		return t.addUpTo(lines, len(lines), first)
	}
	middle := len(lines) / 2
	middle += bytes.IndexByte(lines[middle:], '\n') + 1
	var other sync.WaitGroup
	var usedByOther int
	other.Go(func() {
		fork := parsedLines{format: t.format, topic: t.topic, producer: producer}
		// A line that the fork refuses is parsed again below, which gives its error.
		usedByOther, _ = fork.addUpTo(lines[middle:], len(lines)-middle, false)
	})
	runtime.Gosched() // an idle processor would wait 50 µs before it took the newest goroutine
	used, err = t.addUpTo(lines, middle, first)
	other.Wait()
	// The middle may lie inside an object of several lines.
	keep := err == nil && used == middle
	join(keep)
	if keep {
		used += usedByOther
	}
	if err != nil {
		return used, err
	}
	more, err := t.addUpTo(lines[used:], len(lines)-used, false)
	return used + more, err
}

// addUpTo adds the lines that start below a position. It returns where they end, or where a refused line starts.
func (t *parsedLines) addUpTo(lines []byte, position int, first bool) (used int, err error) {
	end := lineEnd
	if t.format == format.JSONL {
		end = objectEnd
	}
	for used < position {
		n := end(lines[used:])
		if n == 0 {
			break // only a fork that began inside an object finds no end
		}
		chosen, blank, err := t.parse(lines[used:used+n-len(newline)], first && used == 0)
		if !blank && err == nil {
			_, err = t.producer.Add(&t.rec, chosen)
		}
		if err != nil {
			return used, err
		}
		used += n
	}
	return used, nil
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
