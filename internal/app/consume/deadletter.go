package consume

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"strconv"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format"
)

func openDeadLetters(g group, dir string) (*destination, error) {
	d, err := openDestination(g, path.Join(dir, "append.jsonl"))
	switch {
	case isAbsent(err):
		return nil, fault.NotFound.Errorf("there is no topic %s for dead letters", dir).Remedy("make it first, and name its folder")
	case err == nil && d.sameTopic:
		return nil, fault.Invalid.Errorf("dead letters would come back to %s for ever", dir).Remedy("give them a topic of their own")
	}
	return d, err
}

// deadLetter moves a record to the dead-letter topic, and commits it in the same step.
// It reports false if cleaning has taken the record meanwhile.
func (w *worker) deadLetter(ctx context.Context, j *job, failed ranges, attempts int, last *failure) (moved bool, err error) {
	partition, offsets, _ := failed.only()
	original, found, err := w.group.first(partition, offsets)
	if !found {
		return false, err
	}
	record := new(batch.Record)
	if _, err := new(format.Decoder).Parse(original.jsonl, record); err != nil {
		return false, err
	}
	for _, header := range [][2]string{
		{"topicfs.topic", path.Base(w.group.topic)},
		{"topicfs.partition", strconv.Itoa(partition)},
		{"topicfs.offset", strconv.FormatInt(record.Offset, 10)},
		{"topicfs.timestamp", strconv.FormatInt(record.Timestamp, 10)},
		{"topicfs.group", w.group.name},
		{"topicfs.attempts", strconv.Itoa(attempts)},
		{"topicfs.exit-status", strconv.Itoa(last.status)},
		{"topicfs.error", last.Error()},
	} {
		record.Headers.Add([]byte(header[0]), []byte(header[1]))
	}
	// With its old timestamp, retention could delete it at once.
	record.Timestamp = time.Now().UnixMilli()
	line, err := format.JSONL.Append(ctx, nil, record, partition)
	if err == nil {
		err = w.storeAndCommit(w.deadLetters, func(separator string) []byte { return j.commits(failed, separator) }, func() []*stage {
			staged := w.deadLetters.stage(w.group.files)
			staged.write(bytes.NewReader(line), nil)
			return []*stage{staged}
		})
	}
	if isRefusedText(err) {
		return false, fault.Invalid.Errorf("%s refuses the dead letter: %w", w.deadLetters.topic, err).
			Remedy("give it a larger max.message.bytes than %s has, and no compaction", w.group.topic)
	} else if err != nil {
		return false, fmt.Errorf("cannot store the dead letter: %w", err)
	}
	return true, nil
}
