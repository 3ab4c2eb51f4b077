package consume

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format"
)

// input is one batch. It lies whole in a file before the command starts. A pipe
// would show a torn record if we died, and stall on a command that does not read.
type input struct {
	file    *os.File
	size    int64
	offsets ranges // empty if there is no record
	// startsAsAsked says that each partition's first record was seen to have the first offset asked for.
	startsAsAsked bool
	// only is the JSON line of the batch's record, if it has just one offset.
	only []byte
}

// batchLimits bounds a batch, which always has room for one record. 0 is no limit.
type batchLimits struct {
	records, partitions int
	bytes               int64
}

// maxPartitions is how many partitions can have a record in a batch. It needs a limit on the records.
func (l batchLimits) maxPartitions() int { return min(l.records, cmp.Or(l.partitions, l.records)) }

const copyBytes = 1 << 20

// gatherer copies batches out of a group's topic, and finds how much of one a command has read.
type gatherer struct {
	group  group
	format format.Format
	buffer []byte
	out    *bufio.Writer
	// fitting is how many offsets of a partition are thought to fit in batchLimits.bytes.
	fitting int64
	// heads is what earlier batches found at the start of each partition's range.
	heads map[int]head
}

func newGatherer(g group, f format.Format) gatherer {
	if f == format.Long {
		f = format.NewLong(path.Base(g.topic))
	}
	return gatherer{group: g, format: f, buffer: make([]byte, copyBytes), out: bufio.NewWriterSize(nil, 256<<10), heads: map[int]head{}}
}

// gather returns the first records of some ranges.
func (g *gatherer) gather(ctx context.Context, from ranges, limits batchLimits) (*input, error) {
	file, err := unnamedFile()
	if err != nil {
		return nil, err
	}
	in := &input{file: file}
	err = againIfStale(func() error { return g.fill(ctx, in, from, limits) })
	if err == nil {
		err = g.findOnly(in)
	}
	if err == nil {
		in.size, err = file.Seek(0, io.SeekCurrent)
	}
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return in, nil
}

// findOnly reads the record again if the copying has not shown its JSON line.
func (g *gatherer) findOnly(in *input) error {
	partition, offsets, _ := in.offsets.only()
	if in.offsets.count() != 1 {
		in.only = nil
	} else if in.only == nil {
		rec, found, err := g.group.first(partition, offsets)
		if in.only = rec.jsonl; !found {
			return cmp.Or(err, in.clear())
		}
	}
	return nil
}

// fill tries the quick ways that apply, and goes record by record if they find nothing.
func (g *gatherer) fill(ctx context.Context, in *input, from ranges, limits batchLimits) (err error) {
	if err := in.clear(); err != nil {
		return err
	}
	switch partition, offsets, alone := from.only(); {
	case limits == batchLimits{}:
		_, err = g.copyView(ctx, in, from, 0)
		return err
	case limits.records == 0 && alone:
		err = g.copyFitting(ctx, in, partition, offsets, limits.bytes)
	case limits.records > 0 && len(from) > limits.maxPartitions():
		err = g.copyOldest(ctx, in, from, limits)
	}
	if err != nil || len(in.offsets) > 0 {
		return err
	}
	return g.copyRecords(ctx, in, from, limits)
}

func (in *input) clear() error {
	in.offsets, in.startsAsAsked, in.only = ranges{}, false, nil
	// Once a file has been truncated, ext4 writes it to the disk when it is closed.
	if size, err := in.file.Seek(0, io.SeekEnd); err != nil || size == 0 {
		return err
	}
	if _, err := in.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return in.file.Truncate(0)
}

// copyFitting guesses how many of a partition's offsets take maxBytes, and guesses again if they take twice that.
// It copies nothing if those offsets lie in a gap.
func (g *gatherer) copyFitting(ctx context.Context, in *input, partition int, all offsetRange, maxBytes int64) error {
	const firstGuess = 1 << 16
	for {
		count, giveUpAt := min(all.last-all.first+1, cmp.Or(g.fitting, firstGuess)), 2*maxBytes
		if count == 1 {
			giveUpAt = 0
		}
		size, err := g.copyView(ctx, in, ranges{partition: {all.first, all.first + count - 1}}, giveUpAt)
		if err != nil || size == 0 {
			return err
		}
		if len(in.offsets) > 0 {
			g.fitting = max(count*maxBytes/size, 1)
			return nil
		}
		g.fitting = max(count/8, 1)
		if err := in.clear(); err != nil {
			return err
		}
	}
}

// copyView copies the text as the tree renders it, which is several times as fast as copyRecords.
// It gives up, and leaves the input's offsets empty, once it has giveUpAt bytes, unless that is 0.
func (g *gatherer) copyView(ctx context.Context, in *input, from ranges, giveUpAt int64) (size int64, err error) {
	view, err := g.group.openView(from, g.format)
	if err != nil {
		return 0, err
	}
	defer view.Close()
	for giveUpAt == 0 || size < giveUpAt {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		n, err := view.Read(g.buffer)
		if errors.Is(err, io.EOF) {
			if size > 0 {
				in.offsets = from
			}
			break
		} else if err != nil {
			return 0, err
		}
		if _, err := in.file.Write(g.buffer[:n]); err != nil {
			return 0, errSpool(err)
		}
		size += int64(n)
	}
	return size, nil
}

// copyOldest opens no more partitions than can have a record in the batch. A command that stops early gets many
// batches from the same ranges, and each would open them all. It copies nothing if cleaning has emptied those few.
func (g *gatherer) copyOldest(ctx context.Context, in *input, from ranges, limits batchLimits) error {
	var heads []head
	for partition, offsets := range from {
		h, found := g.heads[partition]
		if !found || h.offsets != offsets {
			var err error
			if h, found, err = g.group.peek(partition, offsets); err != nil {
				return err
			}
		}
		if found {
			g.heads[partition], heads = h, append(heads, h)
		}
	}
	slices.SortFunc(heads, oldestFirst)
	oldest := ranges{}
	for _, h := range heads[:min(len(heads), limits.maxPartitions())] {
		oldest[h.partition] = h.offsets
	}
	if len(oldest) == 0 {
		return nil
	}
	return g.copyRecords(ctx, in, oldest, limits)
}

// copyRecords copies records one by one, so that it can stop at any of the limits.
func (g *gatherer) copyRecords(ctx context.Context, in *input, from ranges, limits batchLimits) error {
	out := g.out
	out.Reset(in.file)
	records, size := 0, int64(0)
	for rec, err := range g.group.records(ctx, from, g.format) {
		if err != nil {
			return err
		}
		if _, err := out.Write(rec.text); err != nil {
			return errSpool(err)
		}
		in.offsets.extend(rec.partition, rec.offset)
		if records++; records == 1 {
			in.only = bytes.Clone(rec.jsonl)
		}
		size += int64(len(rec.text))
		if records == limits.records || len(in.offsets) == limits.partitions || limits.bytes > 0 && size >= limits.bytes {
			break
		}
	}
	in.startsAsAsked = len(in.offsets) > 0
	for partition, offsets := range in.offsets {
		in.startsAsAsked = in.startsAsAsked && offsets.first == from[partition].first
	}
	if err := out.Flush(); err != nil {
		return errSpool(err)
	}
	return nil
}

// errBatchChanged says that the log no longer tells which records were read, so the command must run again.
var errBatchChanged = errors.New("retention or compaction has taken part of the batch")

// readWhole returns the records of a batch that lie wholly before the position of the command's input.
// It also returns their number, or 0 if the command has read the whole batch.
func (g *gatherer) readWhole(ctx context.Context, in *input) (read ranges, records int, err error) {
	position, err := in.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, 0, err
	}
	// A command for one record may go by its variables alone.
	if position >= in.size || in.offsets.count() == 1 {
		return in.offsets, 0, nil
	}
	// Few commands stop early, so where each record ends is worked out only now.
	var all int
	var size int64
	err = againIfStale(func() error {
		read, records, all, size = ranges{}, 0, 0, 0
		for rec, err := range g.group.records(ctx, in.offsets, g.format) {
			if err != nil {
				return err
			}
			all++
			size += int64(len(rec.text))
			if size <= position {
				read.extend(rec.partition, rec.offset)
				records++
			}
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, 0, err
	case size != in.size && position > 0:
		return nil, 0, errBatchChanged
	case all == 1 && size == in.size:
		return in.offsets, 0, nil
	case records == 0:
		return nil, 0, fault.Invalid.Errorf("it exited 0 without reading one of the records on its standard input to its end").
			Remedy("use --max-records 1 or, for one that opens /dev/stdin, sh -c 'cat | CMD'")
	}
	return read, records, nil
}

func unnamedFile() (*os.File, error) {
	file, err := os.CreateTemp("", "topicfs-batch-")
	if err != nil {
		return nil, errSpool(err)
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errSpool(errors.Join(err, file.Close()))
	}
	return file, nil
}

func errSpool(err error) error {
	return fault.NoSpace.Errorf("cannot hold the batch: %w", err).Remedy("set TMPDIR to a folder with room, or use --max-records")
}
