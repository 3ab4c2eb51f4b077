package segment

import (
	"errors"
	"fmt"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// damage is a stretch of a .log file that holds no valid batch.
type damage struct {
	error
	start boundary
	// resume is the next valid batch or, if last, the end of the file.
	resume boundary
	last   bool
}

func (d *damage) Unwrap() error { return d.error }

// ResumeOffset lets a reader that has only the error go on after the damage.
func (d *damage) ResumeOffset() int64 { return d.resume.offset }

func asDamage(err error) *damage {
	d, _ := errors.AsType[*damage](err)
	return d
}

// IsDamage reports whether a scanner's error is about one stretch of the file, after which it can read on.
func IsDamage(err error) bool { return asDamage(err) != nil }

// locate adds the file's name to an error that came from decoding a batch.
func (s *Segment) locate(err error) error { return fmt.Errorf("%s: %w", s.Path(), err) }

// damaged describes the damage at the scanner's position, and finds its end.
func (sc *Scanner) damaged(cause error, limit int64) error {
	if errors.Is(cause, batch.ErrOldFormat) && sc.segment.mode.oldFormats {
		run, err := sc.oldRunAt(boundary{offset: sc.offset, position: sc.position}, limit)
		if err != nil {
			return err
		}
		if !run.empty() {
			return sc.refuseOld(run)
		}
		cause = fault.Damaged.Errorf("no batch starts here, nor a valid message of an old format")
	}
	sc.segment.noteDamage(sc.position)
	d := &damage{start: boundary{offset: sc.offset, position: sc.position}}
	resume, found, err := sc.nextValidBatch(limit)
	if err != nil {
		return err
	}
	if !found {
		resume = boundary{offset: max(sc.segment.end().offset, sc.offset), position: limit}
	}
	d.resume, d.last = resume, !found
	offsets := fmt.Sprintf("%d-%d", sc.offset, resume.offset-1)
	if resume.offset == sc.offset {
		offsets = fmt.Sprintf("from %d on", sc.offset)
	}
	d.error = fault.Damaged.Errorf("%s: position %d, offsets %s: %w", sc.segment.Path(), sc.position, offsets, cause).
		Remedy("%s", sc.segment.mode.remedy)
	return d
}

// nextValidBatch looks where the damaged batch says that it ends, and failing
// that, at every byte.
func (sc *Scanner) nextValidBatch(limit int64) (boundary, bool, error) {
	if header, err := sc.headerAt(sc.position, limit); err == nil {
		at, valid, err := sc.validBatchAt(sc.position+int64(header.Size()), limit)
		if valid || err != nil {
			return at, valid, err
		}
	}
	if sc.segment.mode.gaps && sc.limit != followEnd {
		// A preallocated file may end in a gigabyte of zeros, and is looked at often.
		if header, _ := sc.bytesAt(sc.position, batch.HeaderBytes, limit); allZeros(header) {
			return boundary{}, false, nil
		}
	}
	const strideBytes = 4 << 10
	for position := sc.position + 1; ; position++ {
		data, err := sc.bytesAt(position, strideBytes, limit)
		if len(data) < batch.HeaderBytes {
			return boundary{}, false, ignoreCorrupt(err)
		}
		skip := batch.FindHeader(data)
		if skip < 0 {
			position += int64(len(data) - batch.HeaderBytes)
			continue
		}
		position += int64(skip)
		at, valid, err := sc.validBatchAt(position, limit)
		if valid {
			valid, err = sc.continuesLog(at, limit)
		}
		if valid || err != nil {
			return at, valid, err
		}
	}
}

func (sc *Scanner) validBatchAt(position, limit int64) (boundary, bool, error) {
	b, err := sc.batchAt(position, limit)
	if err != nil {
		return boundary{}, false, ignoreCorrupt(err)
	}
	at := boundary{offset: b.BaseOffset(), position: position}
	return at, at.offset > sc.offset && at.offset-sc.segment.base < 1<<31, nil
}

// continuesLog reports whether the batch at a boundary belongs to the log. It could lie
// inside a record's value, if someone appended a segment file. Only the log's own
// batches run on to the end of the file, or for longer than any record can be.
func (sc *Scanner) continuesLog(at boundary, limit int64) (bool, error) {
	for stop := min(limit, at.position+batch.MaxBytes); at.position < stop; {
		header, err := sc.headerAt(at.position, limit)
		if err != nil || !sc.follows(header, at.offset) {
			return false, ignoreCorrupt(err)
		}
		at = boundary{offset: header.NextOffset(), position: at.position + int64(header.Size())}
	}
	return true, nil
}

func ignoreCorrupt(err error) error {
	if _, ok := errors.AsType[*corruptError](err); ok {
		return nil
	}
	return err
}
