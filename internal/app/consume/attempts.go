package consume

import (
	"errors"
	"fmt"
	"syscall"

	"topicfs/internal/base/progress"
)

// attempts is what the group has done and attempted past its committed offsets. An attempt is stored as
// a crash before its command starts, and put right afterwards, since a worker that dies can store nothing.
type attempts struct {
	stored map[int]*progress.Progress // by partition, as last read and with this worker's changes
	unsent []byte                     // those changes, as lines for the group's file
}

// of returns the highest counts among a batch's records.
func (a *attempts) of(batch ranges) (most progress.Attempts) {
	for partition, offsets := range batch {
		if stored := a.stored[partition]; stored != nil {
			for _, run := range stored.Within(offsets.first, offsets.last) {
				most = progress.Attempts{Count: max(most.Count, run.Count), Failures: max(most.Failures, run.Failures), Crashes: max(most.Crashes, run.Crashes)}
			}
		}
	}
	return most
}

func (a *attempts) set(batch ranges, counts progress.Attempts) {
	for partition, offsets := range batch {
		if a.stored[partition] == nil {
			a.stored[partition] = new(progress.Progress)
		}
		a.stored[partition].Set(progress.Run{First: offsets.first, Last: offsets.last, Attempts: counts})
		a.unsent = fmt.Appendf(a.unsent, "%d %d-%d %d %d %d\n", partition, offsets.first, offsets.last, counts.Count, counts.Failures, counts.Crashes)
	}
}

// undone splits some offsets of a partition around those that are done.
func (a *attempts) undone(partition int, offsets offsetRange) (pieces []offsetRange) {
	if stored := a.stored[partition]; stored != nil {
		for _, run := range stored.Within(offsets.first, offsets.last) {
			if run.Done && run.First > offsets.first {
				pieces = append(pieces, offsetRange{offsets.first, run.First - 1})
			}
			if run.Done {
				offsets.first = run.Last + 1
			}
		}
	}
	if offsets.first <= offsets.last {
		pieces = append(pieces, offsets)
	}
	return pieces
}

func (w *worker) storeAttempts() error {
	lines := w.attempts.unsent
	if w.attempts.unsent = nil; lines == nil {
		return nil
	}
	err := w.commitTo("attempts", lines)
	if errors.Is(err, syscall.EBUSY) {
		return w.group.errHasMembers()
	}
	return err
}
