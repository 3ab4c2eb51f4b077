package consume

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/vfs/format"
)

// recordReader reads a range of one partition, from the one format that has offsets.
type recordReader struct {
	partition int
	record    batch.Record

	path    string
	file    io.Closer
	lines   *bufio.Scanner
	decoder format.Decoder
}

func (g group) viewPath(partition int, offsets offsetRange, f format.Format) string {
	return fmt.Sprintf("%s/offset/%d-%d%s", g.partitionDir(partition), offsets.first, offsets.last, f.Suffix())
}

func (g group) read(partition int, offsets offsetRange) (*recordReader, error) {
	path := g.viewPath(partition, offsets, format.JSONL)
	file, err := g.files.open(path, os.O_RDONLY)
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
	return &recordReader{partition: partition, path: path, file: file, lines: lines}, nil
}

func (r *recordReader) close() { _ = r.file.Close() }

func (r *recordReader) next() (found bool, err error) {
	if !r.lines.Scan() {
		return false, r.lines.Err()
	}
	if err := r.decoder.Decode(r.lines.Bytes(), &r.record); err != nil {
		return false, fmt.Errorf("%s: %w", r.path, err)
	}
	return true, nil
}

// rejoin reads the next record, and puts r in its place in a queue whose oldest is last.
func (r *recordReader) rejoin(queue []*recordReader) ([]*recordReader, error) {
	if found, err := r.next(); !found {
		return queue, err
	}
	place, _ := slices.BinarySearchFunc(queue, r, func(a, b *recordReader) int {
		return cmp.Or(cmp.Compare(b.record.Timestamp, a.record.Timestamp), cmp.Compare(b.partition, a.partition))
	})
	return slices.Insert(queue, place, r), nil
}
