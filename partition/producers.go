package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
)

// producersName is a snapshot of the log's idempotent producers. It is made before the
// first of them writes, so a log without it has none, and a start need not look for any.
const producersName = "producers"

func (l *Log) producersPath() string { return filepath.Join(l.folder.ExtrasPath, producersName) }

// checkProducer judges a client's batches, and leaves a retry nothing to write. It needs appendMu.
func (w *Write) checkProducer() error {
	l, first := w.Log, batch.Batch(w.Batches.Data)
	for b := first; len(b) > 0; b = b[b.Size():] {
		if b.ProducerID() >= 0 && (b.Size() < len(first) || b.ProducerEpoch() < 0 || b.BaseSequence() < 0) {
			return fault.Invalid.Errorf("a batch with a producer id must come alone, and have an epoch and a sequence")
		}
	}
	*w.Receipt = producers.Receipt{Offset: w.First, Timestamp: first.MaxTimestamp()}
	if first.ProducerID() < 0 {
		return nil
	}
	if !first.Transactional() && l.txns.byProducer[first.ProducerID()] != nil {
		return fault.Invalid.Errorf("%w: producer %d sent a batch outside of its open transaction", producers.ErrTxnState, first.ProducerID())
	}
	if l.producers == nil {
		if err := l.startProducers(); err != nil {
			return err
		}
	}
	earlier, err := l.producers.Check(first)
	if earlier.Duplicate {
		*w.Receipt, w.First, w.Batches = earlier, earlier.Offset, &batch.Set{}
	}
	return err
}

// startProducers needs appendMu.
func (l *Log) startProducers() error {
	if l.opts.Producers == nil {
		return fault.NotPermitted.Errorf("%s was opened without idempotence", l.folder.Path)
	}
	// With no producer to list, any offset will do that a power cut cannot take.
	empty := producers.Snapshot{Offset: l.syncer.synced.Load()}
	// The extras folder may be new, and a power cut must not take it with the snapshot.
	if err := l.syncFolder(); err != nil {
		return err
	}
	if err := l.writeProducers(empty); err != nil {
		return err
	}
	l.producers = l.opts.Producers.NewTable()
	return nil
}

func (l *Log) writeProducers(snapshot producers.Snapshot) error {
	encoded, err := snapshot.Encode()
	if err == nil {
		err = l.syncTo(snapshot.Offset)
	}
	if err == nil {
		err = disk.WriteMirrored(l.disk, l.producersPath(), encoded)
	}
	if err == nil {
		l.producersSaved.Store(snapshot.Offset)
	}
	return err
}

// saveProducers brings the snapshot up to the log's end. It must come before any cleaning is
// committed, since what is deleted or rewritten no longer says who wrote it. It needs manifestMu.
func (l *Log) saveProducers() error {
	snapshot, needed, err := l.takeProducers()
	if !needed {
		return err
	}
	return l.writeProducers(snapshot)
}

var errNoRoomForProducers = errors.New("the snapshot of the producers waits for room")

// checkpointProducers is saveProducers for a log that is to begin at start. The disk's last room
// goes to the snapshot only if a deletion needs it, and the deletion goes ahead if it does not fit.
func (l *Log) checkpointProducers(start int64) error {
	short := l.shortOfRoom()
	if short && l.producersSaved.Load() >= start {
		return errNoRoomForProducers
	}
	err := l.saveProducers()
	if short && disk.IsFull(err) {
		return errNoRoomForProducers
	}
	return err
}

// takeProducers returns a snapshot if one must be written. Once all producers have expired, it removes the file.
func (l *Log) takeProducers() (snapshot producers.Snapshot, needed bool, err error) {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if l.producers == nil || l.producersSaved.Load() == l.end.Load() {
		return snapshot, false, nil
	}
	if snapshot = l.producers.Snapshot(l.end.Load()); !snapshot.Empty() {
		return snapshot, true, nil
	}
	l.dropProducers()
	return snapshot, false, disk.RemoveIfPresent(l.disk, l.producersPath())
}

func (l *Log) dropProducers() {
	if l.producers != nil {
		l.producers.Close()
		l.producers = nil
	}
}

func (l *Log) readProducers() (producers.Snapshot, error) {
	encoded, err := disk.ReadMirrored(l.disk, l.producersPath())
	if err != nil {
		return producers.Snapshot{}, err
	}
	snapshot, ok := producers.Decode(encoded)
	if !ok {
		return snapshot, fault.Damaged.Errorf("%s is not a list of producers", l.producersPath())
	}
	return snapshot, nil
}

// recoverProducers reads the snapshot, checks it against the log, and adds the batches that came after it.
func (l *Log) recoverProducers() error {
	if l.opts.Producers == nil || l.opts.ReadOnly {
		return nil
	}
	snapshot, err := l.readProducers()
	damaged := errors.Is(err, fault.Damaged)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case damaged:
		l.opts.Warn(fault.Damaged.Errorf("the list of producers is made again from the log: %w", err).Remedy("check the disk"))
	case err != nil:
		return err
	}
	end := l.end.Load()
	trimmed, err := snapshot.Trim(end, l.batchAsWritten)
	if err != nil {
		return err
	}
	l.producers = l.opts.Producers.NewTable()
	l.producers.Restore(snapshot)
	l.producersSaved.Store(snapshot.Offset)
	if err := l.replayProducers(snapshot.Offset); err != nil {
		return err
	}
	if snapshot.Offset < end {
		l.dirty.Store(true)
	}
	if !damaged && !trimmed {
		// A killed process may have left the file's name unsynced.
		return errors.Join(l.syncFolder(), l.disk.SyncDir(l.folder.ExtrasPath))
	}
	// The offsets that the file is wrong about are given out again, so it must go before they are.
	if err = l.syncFolder(); err == nil {
		err = l.writeProducers(l.producers.Snapshot(end))
	}
	if disk.IsFull(err) { // the log must still open, so that it can be freed
		l.opts.Warn(fmt.Errorf("forgot the idempotent producers of %s: %w", l.folder.Path, err))
		l.dropProducers()
		return disk.RemoveIfPresent(l.disk, l.producersPath())
	}
	return err
}

// batchAsWritten is a producers.Lookup.
func (l *Log) batchAsWritten(offset int64) (b batch.Batch, cleaned bool, err error) {
	list := l.segmentsFrom(offset)
	if list.from > offset || list.segments[0].Identity().Generation > 0 || list.segments[0].IsArchived() {
		return nil, true, nil
	}
	scanner := list.segments[0].Scan(offset)
	defer scanner.Close()
	b, err = scanner.Next(context.Background(), offset+1)
	if errors.Is(err, fault.Damaged) || errors.Is(err, io.EOF) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	return append(batch.Batch{}, b[:batch.HeaderBytes]...), false, nil
}

func (l *Log) replayProducers(from int64) error {
	return l.replay(from, math.MaxInt64, func(b batch.Batch) {
		if b.ProducerID() >= 0 && b.BaseSequence() >= 0 {
			l.producers.Add(b)
		}
	})
}

// Producers describes the log's idempotent producers.
func (l *Log) Producers() []producers.State {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if l.producers == nil {
		return nil
	}
	return l.producers.States()
}

// repairProducers mends a bad copy. If both are bad it leaves a snapshot from before
// the first record, so that the next start reads the whole log.
func (l *Log) repairProducers() error {
	repaired, err := disk.CheckMirrored(l.disk, l.producersPath(), true)
	switch {
	case repaired:
		l.opts.Warn(fmt.Errorf("restored a bad copy in %s from the good one", l.producersPath()))
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, fault.Damaged):
		l.opts.Warn(fmt.Errorf("the next mount makes the list of producers again from the log: %w", err))
		return l.writeProducers(producers.Snapshot{})
	}
	return err
}
