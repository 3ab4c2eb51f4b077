package consume

import (
	"context"
	"io"
	"path"
	"time"
)

// maxLockWaits bounds the threads that wait in flock(2). Any release leads to a
// fresh look at every partition.
const maxLockWaits = 256

// watcher sleeps in the kernel until there may be work: a record has arrived, a command has ended, or
// another worker has let go of a partition. No wait in the kernel can be called off, so its
// goroutines last until they are answered or the process ends.
type watcher struct {
	group             group
	arrived, commands signal
	ended             chan error // nil unless arrivals are watched
	freed             chan int
	awaited           map[int]bool
}

// signal is a writer that discards its input, and makes the channel ready.
type signal chan struct{}

func (s signal) Write(p []byte) (int, error) {
	s.send()
	return len(p), nil
}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func newWatcher(g group) *watcher {
	return &watcher{group: g, arrived: make(signal, 1), commands: make(signal, 1), freed: make(chan int, maxLockWaits), awaited: map[int]bool{}}
}

func (w *watcher) watchArrivals() error {
	arrivals, err := w.openArrivals()
	if err != nil {
		return err
	}
	w.ended = make(chan error, 1)
	go func() { w.ended <- w.listen(arrivals) }()
	return nil
}

func (w *watcher) openArrivals() (io.ReadCloser, error) {
	return w.group.files.follow(path.Join(w.group.scope, "follow"))
}

func (w *watcher) listen(arrivals io.ReadCloser) error {
	for {
		_, err := io.Copy(w.arrived, arrivals)
		_ = arrivals.Close()
		if !isStale(err) {
			return err
		}
		// Retention overtook us. That loses nothing, since we only want to be woken.
		if arrivals, err = w.openArrivals(); err != nil {
			return err
		}
		w.arrived.send()
	}
}

// unlessEnded drops an error that came only of an orderly unmount or the topic's deletion.
func (w *watcher) unlessEnded(err error) error {
	select {
	case cause := <-w.ended:
		if cause == nil {
			return nil
		}
	case <-time.After(time.Second):
	}
	return err
}

// wait reports whether to look again. It does not after a signal, an unmount or the topic's deletion.
// Unless until is zero, it waits no longer than that.
func (w *watcher) wait(ctx context.Context, held []int, until time.Time) (more bool, err error) {
	hasEnded, err := w.sleep(held, until, ctx.Done(), w.ended)
	return !hasEnded && ctx.Err() == nil, err
}

// waitForCommands is wait while commands run, which must end before the worker can.
func (w *watcher) waitForCommands(held []int, until time.Time) {
	_, _ = w.sleep(held, until, w.commands, nil)
}

func (w *watcher) sleep(held []int, until time.Time, woken <-chan struct{}, ended <-chan error) (hasEnded bool, err error) {
	var due <-chan time.Time
	if !until.IsZero() {
		due = time.After(time.Until(until))
	}
	for _, partition := range held {
		if !w.awaited[partition] && len(w.awaited) < maxLockWaits {
			w.awaited[partition] = true
			go w.awaitLock(partition)
		}
	}
	select {
	case <-woken:
	case err := <-ended:
		return true, err
	case <-due:
	case <-w.arrived:
	case partition := <-w.freed:
		delete(w.awaited, partition)
	}
	return false, nil
}

func (w *watcher) awaitLock(partition int) {
	// An error is met again, and reported, by the look that follows.
	if lock, err := w.group.lock(partition, true); err == nil {
		_ = lock.Close()
	}
	w.freed <- partition
}
