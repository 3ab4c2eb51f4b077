package consume

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/vfs/format"
)

// recordReader reads a range of one partition, from a format that has offsets.
type recordReader struct {
	partition int
	record    batch.Record // only its offset and timestamp, if decoded
	decoded   bool

	path    string
	file    io.Closer
	lines   *bufio.Scanner
	decoder format.Decoder
}

func (g group) viewPath(partition int, offsets offsetRange, f format.Format) string {
	return fmt.Sprintf("%s/offset/%d-%d%s", g.partitionDir(partition), offsets.first, offsets.last, f.Suffix())
}

func (g group) read(partition int, offsets offsetRange) (*recordReader, error) {
	return g.readFor(format.JSONL, partition, offsets)
}

// readFor returns a reader whose records can be rendered in a format.
func (g group) readFor(f format.Format, partition int, offsets offsetRange) (*recordReader, error) {
	if f != format.Decoded {
		f = format.JSONL
	}
	path := g.viewPath(partition, offsets, f)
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
	return &recordReader{partition: partition, decoded: f == format.Decoded, path: path, file: file, lines: lines}, nil
}

// render passes a decoded line on as it is, since only the tree has the registry.
func (r *recordReader) render(ctx context.Context, dst []byte, f format.Format) ([]byte, error) {
	if r.decoded {
		return append(append(dst, r.lines.Bytes()...), '\n'), nil
	}
	return f.Append(ctx, dst, &r.record, r.partition)
}

func (r *recordReader) close() { _ = r.file.Close() }

func (r *recordReader) next() (found bool, err error) {
	if !r.lines.Scan() {
		return false, r.lines.Err()
	}
	decode := r.decoder.Decode
	if r.decoded {
		decode = r.decoder.DecodePlace
	}
	if err := decode(r.lines.Bytes(), &r.record); err != nil {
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
