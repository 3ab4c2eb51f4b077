package consume

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/base/fault"
)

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
