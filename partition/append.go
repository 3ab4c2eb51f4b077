package partition

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// lastRank numbers the logs as they are opened.
var lastRank atomic.Uint64

// Append gives the batches the log's next offsets and stores them in the page cache,
// all or none, syncing if flush.messages or a flush.ms of 0 says so. They lie from the
// offset first on. An error beside a count says that they are stored but not synced.
func (l *Log) Append(set *batch.Set) (first int64, stored int, err error) {
	w := Write{Log: l, Batches: set}
	l.appendMu.Lock()
	if w.write(); w.Err == nil {
		w.publish()
	} else {
		w.cutBack()
	}
	l.appendMu.Unlock()
	if w.Err == nil && len(set.Data) > 0 {
		wakeReaders(&w)
		w.syncIfDue()
	}
	return w.First, w.Stored, w.Err
}

// AppendAll is Append for several logs at once: it stores every write or none, and
// fills in their outcomes. No log may come twice. With twoCores it uses a second goroutine.
//
// All is written before any is published, under all the logs' append locks. A crash
// in between may still keep some of the writes, since recovery takes each log alone.
func AppendAll(writes []Write, twoCores bool) {
	ordered := make([]*Write, len(writes))
	for i := range writes {
		writes[i] = Write{Log: writes[i].Log, Batches: writes[i].Batches}
		ordered[i] = &writes[i]
	}
	slices.SortFunc(ordered, func(a, b *Write) int { return cmp.Compare(a.Log.rank, b.Log.rank) })
	err := checkDistinct(ordered)
	if err == nil {
		err = storeAll(ordered, twoCores)
	}
	if err != nil {
		for _, w := range ordered {
			w.Err = err
		}
		return
	}
	wakeReaders(ordered...)
	due := slices.DeleteFunc(ordered, func(w *Write) bool { return !w.Log.syncIsDue() })
	forEach(due, twoCores, (*Write).syncIfDue)
}

func checkDistinct(ordered []*Write) error {
	for i := 1; i < len(ordered); i++ {
		if log := ordered[i].Log; log.rank == ordered[i-1].Log.rank {
			return cmp.Or(log.WriteError(), error(fault.Invalid.Errorf("%s comes twice in one append", log.folder.Path)))
		}
	}
	return nil
}

func storeAll(ordered []*Write, twoCores bool) (err error) {
	for _, w := range ordered {
		w.Log.appendMu.Lock()
	}
	defer func() {
		for _, w := range ordered {
			w.Log.appendMu.Unlock()
		}
	}()
	// What is known beforehand should cost the other logs no write and no undoing.
	for _, w := range ordered {
		if err := w.Log.WriteError(); err != nil {
			return err
		}
	}
	var failed atomic.Pointer[Write]
	forEach(ordered, twoCores, func(w *Write) {
		if failed.Load() != nil {
			return
		}
		if w.write(); w.Err != nil {
			failed.CompareAndSwap(nil, w)
		}
	})
	cause := failed.Load()
	if cause == nil {
		for _, w := range ordered {
			w.publish()
		}
		return nil
	}
	forEach(ordered, twoCores, (*Write).cutBack)
	// A log that has failed for good matters more than what set it off.
	for _, w := range ordered {
		if errors.Is(w.Err, fault.Damaged) {
			return w.Err
		}
	}
	return cause.Err
}

func forEach(writes []*Write, twoCores bool, do func(*Write)) {
	if !twoCores || len(writes) < 2 {
		for _, w := range writes {
			do(w)
		}
		return
	}
	var taken atomic.Int64
	work := func() {
		for i := taken.Add(1) - 1; i < int64(len(writes)); i = taken.Add(1) - 1 {
			do(writes[i])
		}
	}
	var helper sync.WaitGroup
	helper.Go(work)
	work()
	helper.Wait()
}

func wakeReaders(writes ...*Write) {
	heard := false
	for _, w := range writes {
		heard = w.Log.watchers.wake() || heard
	}
	if heard {
		// Let the reader run now rather than when this thread next sleeps.
		runtime.Gosched()
	}
}

func (l *Log) syncIsDue() bool {
	s := l.settings.Load()
	return s.FlushMs == 0 || l.Unsynced() >= s.FlushMessages
}

func (w *Write) syncIfDue() {
	if w.Log.syncIsDue() {
		w.Err = w.Log.Sync()
	}
}
