package partition

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"topicfs/internal/base/savestate"
	"topicfs/segment"
)

// transaction is a change elsewhere that stands or falls with an append.
// Its methods are called under the append locks.
type transaction interface {
	// Begin durably notes where each log ends, so that a start after a crash can cut it back there.
	Begin(ends []savestate.End) error
	// Prepare durably makes the other change. The records are durable by then.
	Prepare() error
	// Commit durably forgets the note.
	Commit() error
	// Abort undoes whatever Begin and Prepare did.
	Abort() error
}

// AppendDurably is AppendAll as part of a transaction. No reader sees the records before they
// are durable and the transaction has committed, and nothing is appended behind them until then.
func AppendDurably(writes []Write, txn transaction) error {
	logs := make([]*Log, len(writes))
	for i, w := range writes {
		logs[i] = w.Log
	}
	slices.SortFunc(logs, func(a, b *Log) int { return cmp.Compare(a.rank, b.rank) })
	if err := checkDistinct(logs); err != nil {
		return err
	}
	for _, log := range logs {
		log.appendMu.Lock()
	}
	err := storeDurably(writes, txn)
	for _, log := range logs {
		log.appendMu.Unlock()
	}
	if err == nil {
		wakeReaders(writes)
	}
	return err
}

func storeDurably(writes []Write, txn transaction) error {
	ends := make([]savestate.End, len(writes))
	for i := range writes {
		w := &writes[i]
		if err := w.check(); err != nil {
			return err
		}
		active := w.Log.active.segment.Summary()
		ends[i] = savestate.End{Folder: w.Log.folder.Path, Offset: w.First, Segment: active.Base, Size: active.Bytes}
	}
	if err := prepare(writes, ends, txn); err != nil {
		if abortErr := errors.Join(cutBackDurably(writes), txn.Abort()); abortErr != nil {
			return failAll(writes, errors.Join(err, abortErr))
		}
		return err
	}
	if err := txn.Commit(); err != nil {
		return failAll(writes, err)
	}
	for i := range writes {
		writes[i].publish()
	}
	return nil
}

func prepare(writes []Write, ends []savestate.End, txn transaction) error {
	if err := txn.Begin(ends); err != nil {
		return err
	}
	onTwoCores(writes, func(w *Write) bool {
		if w.write(); w.Err == nil {
			w.Err = w.syncUnpublished()
		}
		return w.Err == nil
	})
	for i := range writes {
		if writes[i].Err != nil {
			return writes[i].Err
		}
	}
	return txn.Prepare()
}

// syncUnpublished makes durable what write has put in files, and all that lies before it.
func (w *Write) syncUnpublished() error {
	if w.active.segment == nil {
		return nil
	}
	if err := w.Log.Sync(); err != nil {
		return err
	}
	for _, p := range append([]pendingWrite{w.active}, w.created...) {
		if err := p.segment.Sync(); errors.Is(err, segment.ErrSyncFailed) {
			return w.Log.fail(err)
		} else if err != nil {
			return err
		}
	}
	if hasNewFile := len(w.created) > 0 || w.active.segment.Base() == w.First; hasNewFile {
		return w.Log.syncFolder()
	}
	return nil
}

// cutBackDurably fails if any log may still hold the records.
func cutBackDurably(writes []Write) (err error) {
	for i := range writes {
		writes[i].cutBack()
		err = cmp.Or(err, writes[i].Log.syncer.failure())
	}
	return err
}

// failAll stops writes to logs that the next start may cut back, since it would cut those off too.
func failAll(writes []Write, cause error) (err error) {
	for i := range writes {
		err = writes[i].Log.fail(fmt.Errorf("a transaction could not be ended: %w", cause))
	}
	return err
}
