package tree

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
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

func (b *baseNode) newCommit(context.Context, vfs.OpenMode) (ingest.LineSink, error) {
	return b.newGroupSink(b.commit)
}
func (b *baseNode) newOffsets(context.Context, vfs.OpenMode) (ingest.LineSink, error) {
	sink, err := b.newGroupSink(b.move)
	return &offsetsSink{sink, b}, err
}

// offsetsSink adds a warning to the lines that are written, and not to those that are only checked.
type offsetsSink struct {
	ingest.LineSink
	baseNode *baseNode
}

func (s *offsetsSink) Line(ctx context.Context, line []byte) error {
	err := s.LineSink.Line(ctx, line)
	if row, notRow := parseOffsetsRow(string(line)); notRow == nil && err == nil {
		s.baseNode.warnIfLonger(ctx, s.baseNode.topic, row)
	}
	return err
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
	var target offsetResolver
	switch millis, isTime := parseTime(text, b.tree.opts.Now()); {
	case isTime:
		target = atTime(millis)
	case strings.EqualFold(text, "earliest"):
		target = atStart
	case strings.EqualFold(text, "latest"):
		target = atEnd
	case holdsNoOffset(text):
		return nil
	default:
		return b.moveToRow(ctx, update, text)
	}
	// All are found first, so that a line moves every partition or none.
	spec, err := b.resolve(ctx, selection{from: target}, format.Lines)
	for i := 0; err == nil && i < len(spec.Parts); i++ {
		err = update.MoveTo(ctx, spec.Parts[i].Number, spec.Parts[i].From)
	}
	return err
}

func (b *baseNode) moveToRow(ctx context.Context, update *engine.GroupUpdate, text string) error {
	row, err := parseOffsetsRow(text)
	if errors.Is(err, errNoRow) {
		return fault.Invalid.Errorf("this is not a position").Remedy("write earliest, latest, a time such as 2026-12-25T10:30 or -2h, " +
			"PARTITION NEXT_OFFSET in digits alone, TOPIC,PARTITION,OFFSET, or a saved copy of offsets")
	}
	if err := cmp.Or(err, row.checkGroup(b.group)); err != nil {
		return err
	}
	if name := b.topic.Info().Name; row.topic != "" && row.topic != name {
		return fault.Invalid.Errorf("the line is about the topic %s, not %s", row.topic, name).
			Remedy("write offsets without thousands separators, and a file that has several topics to %s/groups/%s/offsets",
				selfName, groupFolderName(b.group))
	}
	if err := b.checkCovers(row.partition); err != nil || row.next == source.NoCommit {
		return err
	}
	return update.MoveTo(ctx, row.partition, row.next)
}

func (b *baseNode) checkCovers(partition int) error {
	if b.partition == engine.AllPartitions || b.partition == partition {
		return nil
	}
	return fault.Invalid.Errorf("the line is about partition %d, but this folder covers only partition %d", partition, b.partition).
		Remedy("write it under %s/groups/%s", b.topic.Info().Name, groupFolderName(b.group))
}
