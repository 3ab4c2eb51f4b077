package tree

import (
	"context"
	"encoding/json"
	"math"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/ingest"
)

// groupSink gathers the lines of each write to commit or offsets, and stores them together.
type groupSink struct {
	baseNode *baseNode
	update   *engine.GroupUpdate
	apply    applyLine
}

type applyLine func(ctx context.Context, update *engine.GroupUpdate, line []byte) error

func (b *baseNode) newCommit(context.Context) (ingest.LineSink, error) {
	return b.newGroupSink(b.commit)
}
func (b *baseNode) newOffsets(context.Context) (ingest.LineSink, error) {
	return b.newGroupSink(b.move)
}

func (b *baseNode) newGroupSink(apply applyLine) (ingest.LineSink, error) {
	update, err := b.topic.UpdateGroup(b.group)
	return &groupSink{baseNode: b, update: update, apply: apply}, err
}

func (g *groupSink) Line(ctx context.Context, line []byte) error { return g.apply(ctx, g.update, line) }
func (g *groupSink) Flush(ctx context.Context) error             { return g.update.Store(ctx) }

func (g *groupSink) Check(ctx context.Context, line []byte) error {
	trial, err := g.baseNode.topic.UpdateGroup(g.baseNode.group)
	if err != nil {
		return err
	}
	return g.apply(ctx, trial, line)
}

func (b *baseNode) commit(ctx context.Context, update *engine.GroupUpdate, line []byte) error {
	partition, offset, err := format.ParseCommit(line)
	if err == nil {
		err = b.checkCovers(partition)
	}
	if err != nil {
		return err
	}
	return update.Commit(ctx, partition, offset)
}

// move takes a line written to offsets.
func (b *baseNode) move(ctx context.Context, update *engine.GroupUpdate, line []byte) error {
	text := string(line)
	if strings.Join(strings.Fields(text), " ") == "partition next_offset end_offset lag" {
		return nil
	}
	if partition, next, ok := parseOffsetsRow(text); ok {
		if err := b.checkCovers(partition); err != nil {
			return err
		}
		return update.MoveTo(ctx, partition, next)
	}
	var target offsetResolver
	if millis, ok := parseTime(text, b.tree.opts.Now()); ok {
		target = atTime(millis)
	} else if text == "earliest" {
		target = atStart
	} else if text == "latest" {
		target = atEnd
	} else {
		return fault.Invalid.Errorf("this is not a position").
			Remedy("write earliest, latest, a time as in time/, PARTITION NEXT_OFFSET, or a saved copy of offsets")
	}
	// All are found first, so that a line moves every partition or none.
	spec, err := b.resolve(ctx, selection{from: target}, format.Lines)
	for i := 0; err == nil && i < len(spec.Parts); i++ {
		err = update.MoveTo(ctx, spec.Parts[i].Number, spec.Parts[i].From)
	}
	return err
}

// parseOffsetsRow reads "PARTITION NEXT_OFFSET", or a row of offsets or offsets.jsonl.
func parseOffsetsRow(text string) (partition int, next int64, ok bool) {
	if strings.HasPrefix(text, "{") {
		var row struct {
			Partition *int   `json:"partition"`
			Next      *int64 `json:"next_offset"`
		}
		if json.Unmarshal([]byte(text), &row) != nil || row.Partition == nil || row.Next == nil {
			return 0, 0, false
		}
		return *row.Partition, *row.Next, true
	}
	fields := strings.Fields(text)
	numbers := make([]int64, len(fields))
	for i, field := range fields {
		if numbers[i], ok = parseCount(field); !ok {
			return 0, 0, false
		}
	}
	if len(numbers) != 2 && len(numbers) != 4 {
		return 0, 0, false
	}
	return int(min(numbers[0], math.MaxInt32)), numbers[1], true
}

func (b *baseNode) checkCovers(partition int) error {
	if b.partition == engine.AllPartitions || b.partition == partition {
		return nil
	}
	return fault.Invalid.Errorf("the line is about partition %d, but this folder covers only partition %d", partition, b.partition).
		Remedy("write it under %s/groups/%s", b.topic.Info().Name, b.group)
}
