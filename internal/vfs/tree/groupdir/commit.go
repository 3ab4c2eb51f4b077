package groupdir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/progress"
	"topicfs/internal/groups"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/ingest"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/tree/viewfile"
)

// groupSink gathers the lines of each write to commit or offsets, and stores them together.
type groupSink struct {
	folder *groupFolder
	update *engine.GroupUpdate
	apply  applyLine
}

// applyLine adds a line to an update. If the line is a row of offsets, it returns that.
type applyLine func(ctx context.Context, update *engine.GroupUpdate, line []byte) (offsetsRow, error)

func (f *groupFolder) sinkFor(apply applyLine) node.NewSink {
	return func(context.Context, vfs.OpenMode) (ingest.LineSink, error) {
		update, err := f.Topic().UpdateGroup(f.Group)
		return &groupSink{folder: f, update: update, apply: apply}, err
	}
}

func (g *groupSink) Line(ctx context.Context, line []byte) error {
	row, err := g.apply(ctx, g.update, line)
	if err == nil {
		row.warnIfLonger(ctx, &g.folder.Base, g.folder.Topic())
	}
	return err
}

func (g *groupSink) Check(ctx context.Context, line []byte) error {
	trial, err := g.folder.Topic().UpdateGroup(g.folder.Group)
	if err == nil {
		_, err = g.apply(ctx, trial, line)
	}
	return err
}

func (g *groupSink) Flush(ctx context.Context) error { return g.update.Store(ctx) }

func (f *groupFolder) commit(ctx context.Context, update *engine.GroupUpdate, line []byte) (offsetsRow, error) {
	if !bytes.HasPrefix(line, []byte("{")) { // JSON lines come by the million, and need not be split
		if words := bytes.Fields(line); len(words) == 2 && bytes.IndexByte(words[1], '-') > 0 {
			return offsetsRow{}, f.setRun(ctx, update, string(words[0]), string(words[1]), progress.Run{Done: true})
		}
	}
	partition, offset, err := format.ParseCommit(line)
	if err == nil {
		err = f.checkCovers(partition)
	}
	if err == nil {
		err = update.Commit(ctx, partition, offset)
	}
	return offsetsRow{}, err
}

// setRun takes a partition and FIRST-LAST.
func (f *groupFolder) setRun(ctx context.Context, update *engine.GroupUpdate, partition, offsets string, run progress.Run) error {
	number, hasNumber := node.ParseCount(partition)
	var hasOffsets bool
	if run.First, run.Last, hasOffsets = node.ParseRange(offsets); !hasNumber || !hasOffsets || number > math.MaxInt32 {
		return fault.Invalid.Errorf("the line gives no partition and range").Remedy("write PARTITION FIRST-LAST, in digits alone")
	}
	if err := f.checkCovers(int(number)); err != nil {
		return err
	}
	return groups.SetRun(ctx, update, int(number), run)
}

// noteAttempts takes a line that consume writes to attempts: PARTITION FIRST-LAST ATTEMPTS FAILURES CRASHES.
func (f *groupFolder) noteAttempts(ctx context.Context, update *engine.GroupUpdate, line []byte) (offsetsRow, error) {
	var partition, offsets string
	var count, failures, crashes uint32
	if _, err := fmt.Sscanln(string(line), &partition, &offsets, &count, &failures, &crashes); err != nil || crashes > progress.MaxCrashes {
		return offsetsRow{}, fault.Invalid.Errorf("the line counts no attempts").Remedy("leave this file to topicfs consume")
	}
	run := progress.Run{Attempts: progress.Attempts{Count: int(count), Failures: int(failures), Crashes: int(crashes)}}
	return offsetsRow{}, f.setRun(ctx, update, partition, offsets, run)
}

// move takes a line written to offsets.
func (f *groupFolder) move(ctx context.Context, update *engine.GroupUpdate, line []byte) (offsetsRow, error) {
	// All are found first, so that a line moves every partition or none.
	parts, isPosition, err := viewfile.FindPosition(ctx, &f.Base, string(line))
	for i := 0; err == nil && i < len(parts); i++ {
		err = update.MoveTo(ctx, parts[i].Number, parts[i].From)
	}
	if isPosition {
		return offsetsRow{}, err
	}
	row, err := parseOffsetsRow(string(line))
	switch {
	case errors.Is(err, errNoOffset):
		return row, nil
	case errors.Is(err, errNoRow):
		return row, fault.Invalid.Errorf("this is not a position").Remedy("write earliest, latest, a time such as 2026-12-25T10:30 or -2h, " +
			"PARTITION NEXT_OFFSET in digits alone, TOPIC,PARTITION,OFFSET, or a saved copy of offsets")
	case err != nil:
		return row, err
	}
	return row, f.moveToRow(ctx, update, row)
}

func (f *groupFolder) moveToRow(ctx context.Context, update *engine.GroupUpdate, row offsetsRow) error {
	if err := row.checkGroup(f.Group); err != nil {
		return err
	}
	if name := f.Topic().Info().Name; row.topic != "" && row.topic != name {
		return fault.Invalid.Errorf("the line is about the topic %s, not %s", row.topic, name).
			Remedy("write offsets without thousands separators, and a file that has several topics to .topicfs/groups/%s/offsets",
				groupFolderName(f.Group))
	}
	if err := f.checkCovers(row.partition); err != nil || row.next == source.NoCommit {
		return err
	}
	return update.MoveTo(ctx, row.partition, row.next)
}

func (f *groupFolder) checkCovers(partition int) error {
	if f.Partition == engine.AllPartitions || f.Partition == partition {
		return nil
	}
	return fault.Invalid.Errorf("the line is about partition %d, but this folder covers only partition %d", partition, f.Partition).
		Remedy("write it under %s/groups/%s", f.Topic().Info().Name, groupFolderName(f.Group))
}

// newStagedCommit takes lines of "TOKEN... PARTITION OFFSET [PARTITION OFFSET]...". Each is a
// whole transaction, so that a takeover between two writes cannot leave half of one.
func (f *groupFolder) newStagedCommit(ctx context.Context, _ vfs.OpenMode) (ingest.LineSink, error) {
	// Members are checked for now, since a cluster would refuse the commit only after the records are stored.
	if err := f.Env.Groups.CheckEmpty(ctx, f.Group); err != nil {
		return nil, err
	}
	return node.Commands(func(line string) (func(context.Context) error, error) {
		words := strings.Fields(line)
		tokens := slices.IndexFunc(words, func(word string) bool {
			_, err := strconv.ParseInt(word, 10, 64) // a token is too long for that, even if it has only digits
			return err == nil
		})
		if tokens < 1 || (len(words)-tokens)%2 != 0 {
			return nil, fault.Invalid.Errorf("this is not tokens followed by offsets").
				Remedy("write what each append.staged reads as, and then PARTITION OFFSET of the last record handled in each partition")
		}
		return func(ctx context.Context) error { return f.commitStaged(ctx, words[:tokens], words[tokens:]) }, nil
	}), nil
}

func (f *groupFolder) commitStaged(ctx context.Context, tokens, offsets []string) error {
	update, err := f.Topic().UpdateGroup(f.Group)
	for ; err == nil && len(offsets) > 0; offsets = offsets[2:] {
		_, err = f.commit(ctx, update, []byte(offsets[0]+" "+offsets[1]))
	}
	if err != nil {
		return err
	}
	return f.parent.appends.Commit(ctx, tokens, update)
}
