package ingest

import (
	"bytes"
	"context"
	"unicode/utf8"

	"topicfs/internal/base/batch"
	"topicfs/internal/produce"
	"topicfs/internal/source"
)

// plainLines stores each line, exactly, as a value.
type plainLines struct {
	topic     *produce.Topic
	producer  *produce.Producer
	truncated func(kept int) // may be nil
}

func (t *plainLines) add(ctx context.Context, lines []byte, _ bool) (used int, err error) {
	used = t.producer.AddSlices(ctx, lines, func(p *produce.Producer, from, to int) int {
		n, _ := p.AddLines(lines[from:to]) // a refused line is added again below
		return from + n
	})
	for {
		n, err := t.producer.AddLines(lines[used:])
		used += n
		if err == nil {
			return used, nil
		}
		line, _, _ := bytes.Cut(lines[used:], []byte(newline))
		kept := t.truncate(line)
		if kept == nil {
			return used, err
		}
		if _, err := t.producer.Add(&batch.Record{Timestamp: batch.NoTimestamp, Value: kept}, source.AllPartitions); err != nil {
			return used, err
		}
		used += len(line) + len(newline)
	}
}

// truncate returns as much of an oversize line as fits, or nil unless the topic asks for that.
func (t *plainLines) truncate(line []byte) []byte {
	settings := t.topic.Info().Settings
	if !settings.TruncateOversizeLines {
		return nil
	}
	size := int(min(int64(len(line)), settings.MaxMessageBytes))
	for size > 0 && !(&batch.Record{Value: line[:size]}).FitsIn(settings.MaxMessageBytes) {
		size--
	}
	if size == len(line) {
		return nil
	}
	// Half a character would make the whole value binary to .jsonl and to grep.
	for back := 0; back < utf8.UTFMax && back < size; back++ {
		if utf8.RuneStart(line[size-back]) {
			size -= back
			break
		}
	}
	if size == 0 || t.checkStart(line[:size], false) != nil {
		return nil
	}
	if t.truncated != nil {
		t.truncated(size)
	}
	return line[:size]
}

func (t *plainLines) flush(ctx context.Context) (int, error) { return t.producer.Flush(ctx) }

func (t *plainLines) blank([]byte, bool) bool { return false }

func (t *plainLines) checkStart(start []byte, _ bool) error {
	return t.topic.CheckStart(nil, start)
}

func (t *plainLines) check(_ context.Context, line []byte, first bool) error {
	return t.checkStart(line, first)
}
