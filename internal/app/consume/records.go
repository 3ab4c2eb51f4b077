package consume

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"path"
	"syscall"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/bufpool"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format"
)

// openView opens the records of some ranges, which the tree merges by timestamp.
func (g group) openView(from ranges, f format.Format) (file, error) {
	if partition, offsets, alone := from.only(); alone {
		name := fmt.Sprintf("%d-%d%s", offsets.first, offsets.last, f.Suffix())
		return g.files.open(path.Join(g.partitionDir(partition), "offset", name), os.O_RDONLY)
	}
	return g.openRanges(from, f)
}

// openRanges opens a view without a size, so that the server reads no more of it than its reader does.
func (g group) openRanges(from ranges, f format.Format) (file, error) {
	view, err := g.files.open(path.Join(g.topic, "offset", "ranges"+f.Suffix()), os.O_RDWR)
	if err != nil {
		return nil, err
	}
	request := fmt.Appendln(nil, "ranges", len(from))
	for _, partition := range from.partitions() {
		request = fmt.Appendf(request, "%d:%d-%d\n", partition, from[partition].first, from[partition].last)
	}
	if _, err := view.Write(request); err != nil {
		_ = view.Close() // it would only repeat the write's error
		return nil, err
	}
	return view, nil
}

// record is a record's place, and its text in some format.
type record struct {
	partition         int
	offset, timestamp int64
	// Both last until the next record. jsonl is nil in the format decoded.
	text, jsonl []byte
}

// records yields what openView shows, record by record. An error is the last thing yielded.
// Only JSON lines say where a record lies, so for any other format it reads those and renders them again.
func (g group) records(ctx context.Context, from ranges, f format.Format) iter.Seq2[record, error] {
	return readRecords(ctx, g.openView, from, f)
}

// stream is records in JSON lines, for one who may want only the start of a long backlog.
func (g group) stream(ctx context.Context, from ranges) iter.Seq2[record, error] {
	return readRecords(ctx, g.openRanges, from, format.JSONL)
}

func readRecords(ctx context.Context, open func(ranges, format.Format) (file, error), from ranges, f format.Format) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		read := format.JSONL
		if f == format.Decoded {
			read = f
		}
		view, err := open(from, read)
		if err != nil {
			yield(record{}, err)
			return
		}
		defer view.Close()
		lines, buffer := bufio.NewScanner(view), bufpool.Get(128<<10)
		defer bufpool.Put(buffer)
		lines.Buffer(*buffer, math.MaxInt)
		lines.Split(wholeLines)
		var decoder format.Decoder
		var rec batch.Record
		var rendered []byte
		for lines.Scan() {
			text, jsonl := lines.Bytes(), lines.Bytes()
			if read != format.JSONL {
				jsonl = nil
			}
			partition, err := decoder.DecodePlace(text, &rec)
			if err == nil && f != read {
				if _, err = decoder.Parse(text, &rec); err == nil {
					rendered, err = f.Append(ctx, rendered[:0], &rec, partition)
				}
				text = rendered
			}
			err = cmp.Or(err, context.Cause(ctx))
			if !yield(record{partition, rec.Offset, rec.Timestamp, text, jsonl}, err) || err != nil {
				return
			}
		}
		if err := lines.Err(); err != nil {
			yield(record{}, err)
		}
	}
}

// wholeLines keeps each line's newline. Unlike bufio.ScanLines, it yields no last fragment when a read fails.
func wholeLines(data []byte, _ bool) (int, []byte, error) {
	if end := bytes.IndexByte(data, '\n') + 1; end > 0 {
		return end, data[:end], nil
	}
	return 0, nil, nil
}

// first returns the first record among some offsets, with only its JSON line.
// It finds none if they hold only transactions' markers, or cleaning has taken them.
func (g group) first(partition int, offsets offsetRange) (first record, found bool, err error) {
	err = againIfStale(func() error {
		for rec, err := range g.records(context.Background(), ranges{partition: offsets}, format.JSONL) {
			first, found = record{rec.partition, rec.offset, rec.timestamp, nil, bytes.Clone(rec.jsonl)}, err == nil
			return err
		}
		return nil
	})
	return first, found, err
}

func isStale(err error) bool { return errors.Is(err, syscall.ESTALE) || errors.Is(err, fault.Stale) }

// againIfStale repeats work on open files that went stale: retention has overtaken
// a view, or a reload or a crash of the mount's server has dropped what they held.
func againIfStale(work func() error) (err error) {
	const tries = 10
	for range tries {
		if err = work(); !isStale(err) {
			break
		}
	}
	return err
}
