package consume

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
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
}

// batchLimits bounds a batch, which always has room for one record. 0 is no limit.
type batchLimits struct {
	records, partitions int
	bytes               int64
}

// mostPartitions needs a limit on the records.
func (l batchLimits) mostPartitions() int { return min(l.records, cmp.Or(l.partitions, l.records)) }

const copyBytes = 1 << 20

// gatherer copies batches out of a group's topic.
type gatherer struct {
	group  group
	format format.Format
	buffer []byte
	// fitting is how many offsets of a partition are thought to fit in batchLimits.bytes.
	fitting int64
	// heads is what earlier batches found at the start of each partition's range.
	heads map[int]head
}

// gather returns the first records of some ranges.
func (g *gatherer) gather(ctx context.Context, from ranges, limits batchLimits) (*input, error) {
	file, err := unnamedFile()
	if err != nil {
		return nil, err
	}
	in := &input{file: file}
	if partition, offsets, alone := from.only(); alone && limits.records == 0 {
		in.offsets, err = g.copyView(ctx, file, partition, offsets, limits.bytes)
	}
	if err == nil && limits.records > 0 && len(from) > limits.mostPartitions() {
		in.offsets, err = g.copyOldest(ctx, file, from, limits)
	}
	if err == nil && len(in.offsets) == 0 {
		in.offsets, err = g.copyMerged(ctx, file, from, limits)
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

// copyView has the tree render the records, which is several times as fast as merge.
// It may leave the file empty although there are records, if a range lies in a gap.
func (g *gatherer) copyView(ctx context.Context, to *os.File, partition int, all offsetRange, maxBytes int64) (ranges, error) {
	const firstGuess = 1 << 16
	if g.fitting == 0 {
		g.fitting = firstGuess
	}
	for {
		offsets, giveUpAt := all, 2*maxBytes
		if maxBytes > 0 {
			offsets.last = min(all.last, all.first+g.fitting-1)
		}
		count := offsets.last - offsets.first + 1
		if count == 1 {
			giveUpAt = 0
		}
		size, err := g.copyFile(ctx, to, g.group.viewPath(partition, offsets, g.format), giveUpAt)
		if err != nil || size == 0 {
			return nil, err
		}
		if giveUpAt == 0 || size < giveUpAt {
			g.fitting = max(count*maxBytes/size, 1)
			return ranges{partition: offsets}, nil
		}
		g.fitting = max(count/8, 1)
		if _, err := to.Seek(0, io.SeekStart); err != nil {
			return nil, err
		}
		if err := to.Truncate(0); err != nil {
			return nil, err
		}
	}
}

// copyFile stops once it has giveUpAt bytes, unless that is 0.
func (g *gatherer) copyFile(ctx context.Context, to *os.File, path string, giveUpAt int64) (size int64, err error) {
	view, err := g.group.files.open(path, os.O_RDONLY)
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
			break
		} else if err != nil {
			return 0, err
		}
		if _, err := to.Write(g.buffer[:n]); err != nil {
			return 0, errSpool(err)
		}
		size += int64(n)
	}
	return size, nil
}

// copyOldest opens no more partitions than can have a record in the batch. A command that stops early gets many
// batches from the same ranges, and each would open them all. It copies nothing if cleaning has emptied those few.
func (g *gatherer) copyOldest(ctx context.Context, to *os.File, from ranges, limits batchLimits) (ranges, error) {
	var heads []head
	for partition, offsets := range from {
		h, found := g.heads[partition]
		if !found || h.offsets != offsets {
			var err error
			if h, found, err = g.group.peek(partition, offsets); err != nil {
				return nil, err
			}
		}
		if found {
			g.heads[partition], heads = h, append(heads, h)
		}
	}
	slices.SortFunc(heads, oldestFirst)
	oldest := ranges{}
	for _, h := range heads[:min(len(heads), limits.mostPartitions())] {
		oldest[h.partition] = h.offsets
	}
	return g.copyMerged(ctx, to, oldest, limits)
}

func (g *gatherer) copyMerged(ctx context.Context, to *os.File, from ranges, limits batchLimits) (ranges, error) {
	out := bufio.NewWriterSize(to, 256<<10)
	taken := ranges{}
	records, size := 0, int64(0)
	err := g.merge(ctx, from, func(r *recordReader, text []byte) (more bool, err error) {
		if _, err := out.Write(text); err != nil {
			return false, errSpool(err)
		}
		taken.extend(r.partition, r.record.Offset)
		records++
		size += int64(len(text))
		return records != limits.records && len(taken) != limits.partitions && (limits.bytes == 0 || size < limits.bytes), nil
	})
	if err != nil {
		return nil, err
	}
	if err := out.Flush(); err != nil {
		return nil, errSpool(err)
	}
	return taken, nil
}

// merge renders the partitions' records in the order of their timestamps, as the topic's own views do.
func (g *gatherer) merge(ctx context.Context, from ranges, visit func(r *recordReader, text []byte) (more bool, err error)) error {
	var queue []*recordReader
	for partition, offsets := range from {
		r, err := g.group.readFor(g.format, partition, offsets)
		if err != nil {
			return err
		}
		defer r.close()
		if queue, err = r.rejoin(queue); err != nil {
			return err
		}
	}
	for len(queue) > 0 {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		r := queue[len(queue)-1]
		text, err := r.render(ctx, g.buffer[:0], g.format)
		if err != nil {
			return err
		}
		if more, err := visit(r, text); !more {
			return err
		}
		if queue, err = r.rejoin(queue[:len(queue)-1]); err != nil {
			return err
		}
	}
	return nil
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
