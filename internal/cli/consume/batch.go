package consume

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format"
)

// work is one batch. It lies whole in a file before the command starts. A pipe
// would show a torn record if we died, and stall on a command that does not read.
type work struct {
	input   *os.File
	records int
	last    map[int]int64 // by partition
}

func (w *work) commitLines() []byte {
	var lines []byte
	for partition, offset := range w.last {
		lines = fmt.Appendf(lines, "%d %d\n", partition, offset)
	}
	return lines
}

// gather merges the partitions' pending records by timestamp, as the topic's own views do.
func gather(ctx context.Context, g group, partitions []int, opts Options) (*work, error) {
	var queue []*pending
	for _, partition := range partitions {
		p, err := openPending(g, partition)
		if err != nil {
			return nil, err
		}
		defer p.close()
		if queue, err = p.rejoin(queue); err != nil {
			return nil, err
		}
	}
	input, err := unnamedFile()
	if err != nil {
		return nil, errSpool(err)
	}
	w := &work{input: input, last: map[int]int64{}}
	if err := w.fill(ctx, queue, opts); err != nil {
		_ = input.Close()
		return nil, err
	}
	return w, nil
}

func (w *work) fill(ctx context.Context, queue []*pending, opts Options) (err error) {
	out := bufio.NewWriterSize(w.input, 256<<10)
	for len(queue) > 0 {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		p := queue[len(queue)-1]
		text, err := opts.Format.Append(ctx, out.AvailableBuffer(), &p.record, p.partition)
		if err != nil {
			return err
		}
		if _, err := out.Write(text); err != nil {
			return errSpool(err)
		}
		w.last[p.partition] = p.record.Offset
		if w.records++; w.records == opts.MaxRecords {
			break
		}
		if queue, err = p.rejoin(queue[:len(queue)-1]); err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return errSpool(err)
	}
	_, err = w.input.Seek(0, io.SeekStart)
	return err
}

func unnamedFile() (*os.File, error) {
	file, err := os.CreateTemp("", "topicfs-batch-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func errSpool(err error) error {
	return fault.NoSpace.Errorf("cannot hold the batch: %w", err).Remedy("set TMPDIR to a folder with room, or use --max-records")
}

// pending reads one partition's pending records, from the one format that has their offsets.
type pending struct {
	partition int
	record    batch.Record

	file    *os.File
	lines   *bufio.Scanner
	decoder format.Decoder
}

func openPending(g group, partition int) (*pending, error) {
	file, err := os.Open(filepath.Join(g.partitionDir(partition), "pending.jsonl"))
	if err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, 128<<10), math.MaxInt)
	// Unlike the standard split, this yields no last fragment when a read fails.
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		if end := bytes.IndexByte(data, '\n'); end >= 0 {
			return end + 1, data[:end], nil
		}
		return 0, nil, nil
	})
	return &pending{partition: partition, file: file, lines: lines}, nil
}

func (p *pending) close() { _ = p.file.Close() }

func (p *pending) next() (found bool, err error) {
	if !p.lines.Scan() {
		return false, p.lines.Err()
	}
	if err := p.decoder.Decode(p.lines.Bytes(), &p.record); err != nil {
		return false, fmt.Errorf("%s: %w", p.file.Name(), err)
	}
	return true, nil
}

// rejoin reads p's next record, and puts p in its place in a queue whose oldest is last.
func (p *pending) rejoin(queue []*pending) ([]*pending, error) {
	if found, err := p.next(); !found {
		return queue, err
	}
	place, _ := slices.BinarySearchFunc(queue, p, func(a, b *pending) int {
		return cmp.Or(cmp.Compare(b.record.Timestamp, a.record.Timestamp), cmp.Compare(b.partition, a.partition))
	})
	return slices.Insert(queue, place, p), nil
}
