package partition

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/cores"
	"topicfs/internal/base/fault"
)

// lastRank numbers the logs as they are opened, which gives their locks an order.
var lastRank atomic.Uint64

// Append gives the batches the log's next offsets and stores them in the page cache,
// all or none, syncing if flush.messages or a flush.ms of 0 says so. They lie from the
// offset first on. An error with a count says that they are stored but not synced.
func (l *Log) Append(set *batch.Set) (first int64, stored int, err error) {
	writes := []Write{{Log: l, Batches: set}}
	AppendAll(writes, nil)
	return writes[0].First, writes[0].Stored, writes[0].Err
}

// AppendAll is Append for several logs at once: it stores every write or none, and
// fills in their outcomes. No log may come twice.
//
// All is written before any is published, under all the logs' append locks. A crash in between
// may still keep some of the writes, since recovery takes each log alone, unless there is a hook.
func AppendAll(writes []Write, hook CommitHook) {
	logs := make([]*Log, 0, 1)
	for i, w := range writes {
		writes[i] = Write{Log: w.Log, Batches: w.Batches, ExpectedEnd: w.ExpectedEnd, Receipt: w.Receipt}
		logs = append(logs, w.Log)
	}
	// Locks are taken in one order, so that two appends cannot deadlock.
	slices.SortFunc(logs, func(a, b *Log) int { return cmp.Compare(a.rank, b.rank) })
	err := checkDistinct(logs)
	if err == nil {
		err = storeAll(writes, logs, hook)
	}
	if err != nil {
		for i := range writes {
			writes[i].Err = err
		}
		return
	}
	wakeReaders(writes)
	if slices.ContainsFunc(logs, (*Log).syncIsDue) {
		syncEach(writes)
	}
}

func checkDistinct(sorted []*Log) error {
	for i := 1; i < len(sorted); i++ {
		if log := sorted[i]; log.rank == sorted[i-1].rank {
			return cmp.Or(log.WriteError(), error(fault.Invalid.Errorf("%s comes twice in one append", log.folder.Path)))
		}
	}
	return nil
}

func storeAll(writes []Write, sorted []*Log, hook CommitHook) error {
	for _, log := range sorted {
		log.appendMu.Lock()
	}
	defer func() {
		for _, log := range sorted {
			log.appendMu.Unlock()
		}
	}()
	// A refusal that is known beforehand leaves the other logs nothing to undo.
	for i := range writes {
		if err := writes[i].check(); err != nil {
			return err
		}
		writes[i].alone = len(writes) == 1
	}
	if err := writeAndCommit(writes, hook); err != nil {
		return rollbackAll(writes, hook, err)
	}
	for i := range writes {
		writes[i].publish()
	}
	return nil
}

func writeAndCommit(writes []Write, hook CommitHook) error {
	if hook != nil {
		for i := range writes {
			log := writes[i].Log
			active := log.active.segment.Summary()
			hook.NoteEnd(i, End{Folder: log.folder.Path, Offset: writes[i].First, Segment: active.Base, Size: active.Bytes})
		}
		hook.Begin()
	}
	writeEach(writes)
	records := 0
	for i := range writes {
		if err := writes[i].Err; err != nil {
			return err
		}
		records += writes[i].records
	}
	if hook != nil {
		hook.Commit(records)
	}
	return nil
}

// rollbackAll undoes the writes after a failure, and returns the error for them all.
func rollbackAll(writes []Write, hook CommitHook, cause error) error {
	for i := range writes {
		w := &writes[i]
		w.rollback()
		if errors.Is(w.Err, fault.Damaged) {
			cause = w.Err // a log that has failed for good matters more than what set it off
		}
	}
	if hook != nil {
		hook.Commit(0)
	}
	return cause
}

// writeEach may leave out the writes after one that has failed.
func writeEach(writes []Write) {
	bytes := 0
	for i := range writes {
		bytes += len(writes[i].Batches.Data)
	}
	if len(writes) > 1 && bytes >= cores.MinBytes {
		// The helper gets a copy, or every caller's slice would have to be on the heap.
		shared := slices.Clone(writes)
		cores.Each(len(shared), func(i int) { shared[i].write() })
		copy(writes, shared)
		return
	}
	for i := 0; i < len(writes) && (i == 0 || writes[i-1].Err == nil); i++ {
		writes[i].write()
	}
}

// syncEach works on a copy, or every caller's slice would have to be on the heap.
func syncEach(writes []Write) {
	shared := slices.Clone(writes)
	_ = InParallel(len(shared), func(i int) error { // each write has its own error
		shared[i].syncIfDue()
		return nil
	})
	copy(writes, shared)
}

func wakeReaders(writes []Write) {
	woken := false
	for i := range writes {
		if w := &writes[i]; len(w.Batches.Data) > 0 && w.Log.watchers.wake() {
			woken = true
		}
	}
	if woken {
		// Let the reader run now rather than when this thread next sleeps.
		runtime.Gosched()
	}
}

func (l *Log) syncIsDue() bool {
	s := l.settings.Load()
	return s.FlushMs == 0 || l.Unsynced() >= s.FlushMessages
}

// syncIfDue also holds up a retry, which may overtake the sync of its first try.
func (w *Write) syncIfDue() {
	if (len(w.Batches.Data) > 0 || w.Receipt != nil) && w.Log.syncIsDue() {
		w.Err = w.Log.Sync()
	}
}
