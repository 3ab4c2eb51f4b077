package ingest

import (
	"bytes"
	"context"
	"errors"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format"
)

// Events tells the owner of an append file what became of its records. Any field may be nil.
type Events struct {
	// Stored is called for each stored record.
	Stored func(partition int, offset int64)
	// Truncated is called for each line of which only so many bytes are kept.
	Truncated func(kept int)
	// Refused is called with the start of each line or value that is not stored, and whose error a call returns.
	Refused func(start []byte, size int, cause error)
	// Dropped is called for each piece of a line that is not stored, and of which no call tells.
	Dropped func(piece []byte, cause string)
}

func (e Events) refused(start []byte, size int, cause error) {
	if e.Refused != nil {
		e.Refused(start, size, cause)
	}
}

func (e Events) dropped(piece []byte, cause string) {
	if e.Dropped != nil {
		e.Dropped(piece, cause)
	}
}

// NewAppender returns the Writer of an append file, for one partition or for engine.AllPartitions.
func NewAppender(f format.Format, topic *engine.Topic, partition int, events Events, account budget.Account) (Writer, error) {
	producer, err := topic.NewProducer(partition, events.Stored)
	if err != nil {
		return nil, err
	}
	return newAppender(f, topic, partition, producer, events, account, lenient)
}

// newAppender gives a writer of lines to afterErrors, which is strict or lenient.
func newAppender(
	f format.Format, topic *engine.Topic, partition int, producer *engine.Producer,
	events Events, account budget.Account, afterErrors func(*lineWriter) Writer,
) (Writer, error) {
	pending := held{budget: account, holdRoom: producer.HoldRoom}
	switch f {
	case format.Raw:
		return &rawWriter{producer: producer, events: events, pending: pending}, nil
	case format.Lines:
		target := &plainLines{topic: topic, producer: producer, truncated: events.Truncated}
		return afterErrors(&lineWriter{target: target, events: events, pending: pending}), nil
	case format.KV, format.JSONL:
		target := &parsedLines{format: f, topic: topic, partition: partition, producer: producer}
		return afterErrors(&lineWriter{target: target, events: events, pending: pending}), nil
	}
	return nil, fault.Denied.Errorf("%s can only be read", f.Suffix())
}

// parsedLines stores lines of .kv or .jsonl.
type parsedLines struct {
	format    format.Format
	topic     *engine.Topic
	partition int
	producer  *engine.Producer
	json      format.Decoder
	rec       batch.Record
}

// addUpTo adds the lines that start below a position, and returns where they end or the one that it refuses starts.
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
			err = t.producer.Add(&t.rec, chosen)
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
		return engine.AllPartitions, false, nil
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
		return t.producer.Check(&rec)
	}
	info := t.topic.Info()
	if limit := info.Settings.MaxMessageBytes; int64(len(start)) > format.MaxJSONLine(limit) {
		return fault.TooLarge.Errorf("the line is too long to hold a record within max.message.bytes (%d)", limit).
			Remedy("raise max.message.bytes in %s/config", info.Name)
	}
	return t.producer.Check(&batch.Record{Key: []byte{}})
}

func (t *parsedLines) check(_ context.Context, line []byte, first bool) error {
	defer t.json.Release(&t.rec, maxKeptBytes)
	chosen, blank, err := t.parse(line, first)
	if blank || err != nil {
		return err
	}
	if err := t.producer.Check(&t.rec); err != nil || (chosen == engine.AllPartitions && t.rec.Timestamp == batch.NoTimestamp) {
		return err
	}
	// Only Add judges partitions and timestamps, so give the record to a producer that
	// is never flushed. Naming a partition keeps it from taking a turn of the round robin.
	trial, err := t.topic.NewProducer(t.partition, nil)
	if err != nil {
		return err
	}
	if chosen == engine.AllPartitions {
		chosen = max(t.partition, 0)
	}
	return trial.Add(&t.rec, chosen)
}
