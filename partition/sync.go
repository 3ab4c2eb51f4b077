package partition

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// syncer lets concurrent syncs share one disk flush: while one runs, the callers
// that it does not cover gather for the next.
type syncer struct {
	mu      sync.Mutex
	running chan struct{} // closed when the flush in progress ends

	waiters  int           // that have waited for the last flush
	took     time.Duration // by the last flush
	synced   atomic.Int64  // all offsets below it are durable
	newNames atomic.Bool   // the folder has names that are not
	failed   atomic.Pointer[error]
}

// pause is how long the next flush waits for more callers. Those whom the last one has just answered would otherwise miss
// it, and several writers would settle into two groups that take turns. A lone writer never waits. It needs mu.
func (s *syncer) pause() time.Duration {
	const minPause, maxPause = 50 * time.Microsecond, time.Millisecond
	if s.waiters < 2 || s.took/2 < minPause {
		return 0
	}
	return min(s.took/2, maxPause)
}

func (s *syncer) failure() error {
	if err := s.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// fail stops all writes. After a failed fsync the kernel may have dropped the dirty
// pages, so a later one that succeeds would prove nothing.
func (l *Log) fail(cause error) error {
	err := error(fault.Damaged.Errorf("%s takes no writes until it is recovered: %w", l.folder.Path, cause).
		Remedy("check the disk, then unmount and mount again"))
	l.syncer.failed.CompareAndSwap(nil, &err)
	return l.syncer.failure()
}

// Unsynced returns how many offsets are stored but not yet durable.
func (l *Log) Unsynced() int64 { return max(l.end.Load()-l.syncer.synced.Load(), 0) }

// Sync makes all that was appended before the call durable.
func (l *Log) Sync() error { return l.SyncTo(l.end.Load()) }

// SyncTo makes the offsets below end durable. It waits for no flush if an earlier one has covered them.
func (l *Log) SyncTo(end int64) error {
	if err := l.WriteError(); err != nil {
		return err
	}
	return l.syncTo(end)
}

// flushing bounds the flushes under way, since each takes a thread, and Go ends a program that has 10,000.
var flushing = make(chan struct{}, 256)

func (l *Log) syncTo(end int64) error {
	s := &l.syncer
	for {
		s.mu.Lock()
		if err := s.failure(); err != nil || s.synced.Load() >= end {
			s.mu.Unlock()
			return err
		}
		if running := s.running; running != nil {
			s.waiters++
			s.mu.Unlock()
			<-running
			continue
		}
		done, pause := make(chan struct{}), s.pause()
		s.running, s.waiters = done, 0
		s.mu.Unlock()

		flushing <- struct{}{}
		if pause > 0 {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(pause))), nil) // time.Sleep may round up to a millisecond
		}
		began := time.Now()
		err := l.flush()
		<-flushing

		s.mu.Lock()
		s.running, s.took = nil, time.Since(began)
		s.mu.Unlock()
		close(done)
		return err
	}
}

// flush syncs up to the active segment's end, which a manifest records, and not the
// log's end, which an append moves slightly later.
func (l *Log) flush() error {
	synced := l.syncer.synced.Load()
	unsynced := l.segmentsFrom(synced)
	end := unsynced.last.segment.Summary().Next
	for _, s := range unsynced.segments {
		if s.Base() >= end || s.Summary().Next <= synced {
			continue
		}
		if err := s.Sync(); errors.Is(err, segment.ErrSyncFailed) {
			return l.fail(err)
		} else if err != nil {
			return err
		}
	}
	if l.syncer.newNames.Swap(false) {
		if err := l.syncFolder(); err != nil {
			l.syncer.newNames.Store(true)
			return err
		}
	}
	l.syncer.synced.Store(end)
	return nil
}

// syncFolder fails the log unless the folder could not even be opened, which a
// low limit on open files causes and which loses nothing.
func (l *Log) syncFolder() error {
	err := l.disk.SyncDir(l.folder.Path)
	if err != nil && !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
		return l.fail(err)
	}
	return err
}

// InParallel runs the syncs of several logs at a time, so that they share the disk's flushes. It runs all, and returns one of their errors.
func InParallel(count int, sync func(i int) error) error {
	const maxAtOnce = 16
	if count == 0 {
		return nil
	}
	var others errgroup.Group
	others.SetLimit(maxAtOnce)
	for i := range count - 1 {
		others.Go(func() error { return sync(i) })
	}
	return cmp.Or(sync(count-1), others.Wait()) // which spares a single log the goroutine
}
