package segment

import (
	"fmt"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// oldRun is adjoining messages in the formats v0 and v1, which are sound but cannot be read.
type oldRun struct {
	from     int64 // a file position
	end      boundary
	versions batch.OldVersions
}

// oldRunAt returns the run that starts at a boundary, which may be empty. The segment
// remembers the last one, since a run may fill it and every reader meets it.
func (w *window) oldRunAt(at boundary, limit int64) (oldRun, error) {
	run := oldRun{from: at.position, end: at}
	if known := w.segment.lastOldRun.Load(); known != nil && known.from == at.position && known.end.position <= limit {
		run = *known
	}
	for {
		data, err := w.bytesAt(run.end.position, batch.HeaderBytes, limit)
		if err == nil {
			data, err = w.bytesAt(run.end.position, batch.OldSize(data), limit)
		}
		if err != nil {
			return run, err
		}
		message := batch.OldMessage(data)
		if !message.Valid() || message.NextOffset() <= run.end.offset || message.NextOffset()-w.segment.base > 1<<31 {
			break
		}
		run.end = boundary{offset: message.NextOffset(), position: run.end.position + int64(len(message))}
		run.versions[message.Version()] = true
	}
	if !run.empty() {
		w.segment.lastOldRun.Store(&run)
	}
	return run, nil
}

func (r oldRun) empty() bool { return r.end.position == r.from }

// refuseOld describes the run at the scanner's position, to be stepped over as damage is.
func (sc *Scanner) refuseOld(run oldRun) error {
	d := &damage{start: boundary{offset: sc.offset, position: sc.position}, resume: run.end}
	d.error = fault.Damaged.Errorf("%s: %w", sc.segment.Path(), batch.ErrOldFormat)
	if sc.limit != followEnd { // the log is still being measured, and nobody is told
		return d
	}
	readable, found, err := sc.segment.readableAfter(run)
	if err != nil {
		return err
	}
	next := fmt.Sprintf("the first offset that can be read is %d", readable)
	remedy := fmt.Sprintf("read offset/%d-, and the older records through a broker before Kafka 4", readable)
	if !found {
		next, remedy = "no later offset can be read", "read them through a broker before Kafka 4"
	}
	d.error = fault.Damaged.Errorf("%s: offsets %d-%d are intact but have message %s: %w; %s",
		sc.segment.Path(), sc.offset, run.end.offset-1, run.versions, batch.ErrOldFormat, next).Remedy("%s", remedy)
	return d
}

// readableAfter returns the offset that follows a run and those that continue it in
// later segments, and whether anything is stored there.
func (s *Segment) readableAfter(run oldRun) (offset int64, found bool, err error) {
	for run.end.position >= s.end().position {
		if s = s.folder.Following(s); s == nil {
			return run.end.offset, false, nil
		}
		w := window{segment: s}
		run, err = w.oldRunAt(boundary{offset: s.base}, s.end().position)
		w.Close()
		if err != nil {
			return 0, false, err
		}
	}
	return run.end.offset, true, nil
}
