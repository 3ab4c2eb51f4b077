package ingest

import (
	"bytes"
	"context"
	"errors"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/produce"
	"topicfs/internal/source"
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

// Options describes an append file's descriptor.
type Options struct {
	Format format.Format
	Topic  *produce.Topic
	// Partition may be source.AllPartitions.
	Partition int
	Events    Events
	// Account is charged for what is held between two writes.
	Account budget.Account
	// Journal may be nil.
	Journal source.Journal
}

// NewAppender returns the Writer of an append file.
func NewAppender(o Options) (Writer, error) {
	producer, room, err := o.newProducer()
	if err != nil {
		return nil, err
	}
	return o.newWriter(producer, room, lenient)
}

func (o Options) newProducer() (*produce.Producer, source.Room, error) {
	room := o.Topic.NewRoom(o.Partition)
	producer, err := o.Topic.NewProducer(o.Partition, produce.Options{Receipt: o.Events.Stored, Journal: o.Journal, Room: room})
	return producer, room, err
}

// newWriter makes every writer of records, so that all follow the topic's line policies.
// afterErrors is strict or lenient. room may be nil.
func (o Options) newWriter(producer *produce.Producer, room source.Room, afterErrors func(*lineWriter) Writer) (Writer, error) {
	lines := &lineWriter{events: o.Events, pending: held{budget: o.Account, room: room}}
	switch o.Format {
	case format.Raw:
		return &rawWriter{topic: o.Topic, producer: producer, events: o.Events, pending: lines.pending}, nil
	case format.Lines:
		lines.target = &plainLines{topic: o.Topic, producer: producer, truncated: o.Events.Truncated}
	case format.KV, format.JSONL:
		lines.target = &parsedLines{format: o.Format, topic: o.Topic, producer: producer}
	default:
		return nil, fault.Denied.Errorf("%s can only be read", o.Format.Suffix())
	}
	return &unfinishedPolicy{Writer: afterErrors(lines), topic: o.Topic, events: o.Events}, nil
}

// unfinishedPolicy is a writer of lines that heeds unfinished.line.policy.
type unfinishedPolicy struct {
	Writer
	topic  *produce.Topic
	events Events
}

func (w *unfinishedPolicy) drops() bool {
	return w.Pending() && w.topic.Info().Settings.DropUnfinishedLines
}

// Check does not judge a line that is not going to be stored.
func (w *unfinishedPolicy) Check(ctx context.Context) error {
	if w.drops() {
		return nil
	}
	return w.Writer.Check(ctx)
}

func (w *unfinishedPolicy) Finish(ctx context.Context) error {
	if w.drops() {
		w.events.dropped(w.Abandon(), "it has no newline, and unfinished.line.policy is drop")
	}
	return w.Writer.Finish(ctx)
}

// parsedLines stores lines of .kv or .jsonl.
type parsedLines struct {
	format   format.Format
	topic    *produce.Topic
	producer *produce.Producer
	json     format.Decoder
	rec      batch.Record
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
