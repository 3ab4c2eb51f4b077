package consume

import (
	"errors"
	"fmt"
	"os"
	"path"
	"syscall"
)

// readOffsets is group.readOffsets for some partitions, or with nil for all.
func (w *worker) readOffsets(partitions []int) (behind, missed ranges, err error) {
	// A partition's own file costs about as much as this many rows of the topic's.
	const rowsPerFile = 32
	behind, missed = ranges{}, ranges{}
	if err := w.storeAttempts(); err != nil { // or reading would undo them
		return nil, nil, err
	}
	if partitions != nil && len(partitions)*rowsPerFile < w.partitions {
		for i := 0; i < len(partitions) && err == nil; i++ {
			_, err = w.group.readOffsets(w.group.partitionDir(partitions[i]), behind, missed, w.attempts.stored)
		}
		return behind, missed, err
	}
	w.partitions, err = w.group.readOffsets(w.group.scope, behind, missed, w.attempts.stored)
	if partitions != nil {
		behind, missed = behind.of(partitions), missed.of(partitions)
	}
	return behind, missed, err
}

// backlog returns the offsets that the group has not committed in some partitions, or with nil in all.
// On the way it tells of those that were deleted before anyone had handled them.
func (w *worker) backlog(partitions []int) (ranges, error) {
	behind, missed, err := w.readOffsets(partitions)
	if err != nil {
		return nil, err
	}
	for _, partition := range missed.partitions() {
		if w.locks[partition] == nil {
			err = w.skipMissed(partition, missed[partition])
		} else {
			err = w.skipUnclaimed(partition, missed[partition])
		}
		if err != nil {
			return nil, err
		}
	}
	return behind, nil
}

// skipUnclaimed is skipMissed for a partition that this worker has locked. It leaves the offsets that its jobs are yet to commit.
func (w *worker) skipUnclaimed(partition int, offsets offsetRange) error {
	w.tellMissed(partition, offsets)
	if w.opts.Jobs == 0 { // the next commit covers them
		return nil
	}
	if claimed, has := partitionsOf(w.jobs...)[partition]; has {
		offsets.first = max(offsets.first, claimed.last+1)
	}
	if w.attempts.undone(partition, offsets) == nil {
		return nil
	}
	return w.commitTo("commit", ranges{partition: offsets}.commitsAlone("\n"))
}

// skipMissed commits past deleted offsets, so that the next run does not tell of them again.
func (w *worker) skipMissed(partition int, offsets offsetRange) error {
	lock, err := w.group.lock(partition, false)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil // the worker that holds it may have them in hand
	} else if err != nil {
		return err
	}
	defer lock.Close()
	w.tellMissed(partition, offsets)
	commit, err := w.group.files.open(w.group.file("commit"), os.O_WRONLY)
	if err != nil {
		return err
	}
	return writeAndClose(commit, ranges{partition: offsets}.commits("\n"))
}

func (w *worker) tellMissed(partition int, offsets offsetRange) {
	if told, ok := w.told[partition]; ok && told.first == offsets.first {
		if told.last >= offsets.last {
			return
		}
		w.told[partition], offsets.first = offsets, told.last+1
	} else {
		w.told[partition] = offsets
	}
	for _, undone := range w.attempts.undone(partition, offsets) {
		lost := ranges{partition: undone}
		fmt.Fprintf(w.opts.Stderr, "topicfs: the group %s missed %d offsets (%s, offsets %s), which were deleted before it had handled them; "+
			"consume more often, or raise the topic's retention\n", w.group.name, lost.count(), path.Base(w.group.topic), lost)
	}
}
