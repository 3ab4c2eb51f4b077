package tree

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"math"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/group"
)

// offsetsRow is a line, written to offsets, that is about one partition.
type offsetsRow struct {
	group, topic string // empty unless the line names them
	partition    int
	next         int64 // or group.NoCommit, which changes nothing
	end          int64 // where the partition ended when the line was saved, or group.Unknown
}

func isOffsetsHeader(text string) bool {
	return strings.TrimPrefix(strings.Join(strings.Fields(text), " "), "topic ") == offsetsColumns
}

// parseOffsetsRow reads "[TOPIC] PARTITION NEXT_OFFSET", a row of any offsets or
// offsets.jsonl, or one that kafka-consumer-groups exports.
func parseOffsetsRow(text string) (offsetsRow, bool) {
	switch {
	case strings.HasPrefix(text, "{"):
		return parseJSONRow(text)
	case strings.Contains(text, ","):
		return parseExportedRow(text)
	}
	row, fields := offsetsRow{end: group.Unknown}, strings.Fields(text)
	if len(fields)%2 == 1 {
		row.topic, fields = fields[0], fields[1:]
	}
	if len(fields) != 2 && len(fields) != 4 {
		return row, false
	}
	numbers := make([]int64, len(fields))
	for i, field := range fields {
		var ok bool
		if i > 0 && len(fields) == 4 && field == unknown().text {
			numbers[i] = -1 // both NoCommit and Unknown
		} else if numbers[i], ok = parseCount(field); !ok {
			return row, false
		}
	}
	if row.partition, row.next = int(min(numbers[0], math.MaxInt32)), numbers[1]; len(numbers) == 4 {
		row.end = numbers[2]
	}
	return row, true
}

func parseJSONRow(text string) (offsetsRow, bool) {
	saved := struct {
		Topic     string `json:"topic"`
		Partition *int   `json:"partition"`
		Next      *int64 `json:"next_offset"`
		End       int64  `json:"end_offset"`
		Committed bool   `json:"committed"`
	}{End: group.Unknown, Committed: true}
	if json.Unmarshal([]byte(text), &saved) != nil || saved.Partition == nil {
		return offsetsRow{}, false
	}
	row := offsetsRow{topic: saved.Topic, partition: *saved.Partition, next: group.NoCommit, end: saved.End}
	if saved.Committed {
		if saved.Next == nil || *saved.Next < 0 {
			return row, false
		}
		row.next = *saved.Next
	}
	return row, true
}

// parseExportedRow reads "[GROUP,]TOPIC,PARTITION,OFFSET".
func parseExportedRow(text string) (row offsetsRow, ok bool) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.TrimLeadingSpace = true
	fields, err := reader.Read()
	if len(fields) == 4 {
		row.group, fields = fields[0], fields[1:]
	}
	if err != nil || len(fields) != 3 || fields[0] == "" {
		return row, false
	}
	partition, hasPartition := parseCount(strings.TrimSpace(fields[1]))
	row.next, ok = parseCount(fields[2])
	row.topic, row.partition, row.end = strings.TrimSpace(fields[0]), int(min(partition, math.MaxInt32)), group.Unknown
	return row, ok && hasPartition
}

func (r offsetsRow) checkGroup(name string) error {
	if r.group == "" || r.group == name {
		return nil
	}
	return fault.Invalid.Errorf("the line is about the group %s, not %s", r.group, name).
		Remedy("export one group at a time, with a single --group")
}

// warnIfLonger warns of a row that was saved from a longer partition. An end never moves
// back, so its offsets may mean other records here.
func (b *baseNode) warnIfLonger(ctx context.Context, topic *engine.Topic, row offsetsRow) {
	partition, err := topic.Partition(row.partition)
	if err != nil || row.end == group.Unknown {
		return
	}
	if _, end, err := partition.Bounds(ctx); err == nil && row.end > end {
		b.tree.Report(b.path, fault.Invalid.Errorf(
			"the offsets were saved when partition %d ended at %d, but in %s it ends at %d: they may come from another topic",
			row.partition, row.end, topic.Info().Name, end).
			Remedy("they were taken as written; check pending, or write a time to offsets"))
	}
}
