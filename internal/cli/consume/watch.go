package consume

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// mostLockWaits bounds the threads that wait in flock(2). Any release leads to a
// fresh look at every partition.
const mostLockWaits = 256

// watcher sleeps in the kernel until there may be work: a record has arrived, or
// another worker has let go of a partition. Neither wait can be called off, so its
// goroutines last until they are answered or the process ends.
type watcher struct {
	group   group
	arrived signal
	ended   chan error
	freed   chan int
	awaited map[int]bool
}

// signal notes that something was written to it.
type signal chan struct{}

func (s signal) Write(p []byte) (int, error) {
	select {
	case s <- struct{}{}:
	default:
	}
	return len(p), nil
}

func watch(g group) (*watcher, error) {
	arrivals, err := os.Open(filepath.Join(g.scope, "follow"))
	if err != nil {
		return nil, err
	}
	w := &watcher{
		group: g, arrived: make(signal, 1), ended: make(chan error, 1),
		freed: make(chan int, mostLockWaits), awaited: map[int]bool{},
	}
	go func() { w.ended <- w.listen(arrivals) }()
	return w, nil
}

func (w *watcher) listen(arrivals *os.File) error {
	for {
		_, err := io.Copy(w.arrived, arrivals)
		_ = arrivals.Close()
		if !errors.Is(err, syscall.ESTALE) {
			return err
		}
		// Retention overtook us. That loses nothing, since we only want to be woken.
		if arrivals, err = os.Open(arrivals.Name()); err != nil {
			return err
		}
		_, _ = w.arrived.Write(nil)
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
func (w *watcher) wait(ctx context.Context, held []int) (more bool, err error) {
	for _, partition := range held {
		if !w.awaited[partition] && len(w.awaited) < mostLockWaits {
			w.awaited[partition] = true
			go w.awaitLock(partition)
		}
	}
	select {
	case <-ctx.Done():
	case err := <-w.ended:
		return false, err
	case <-w.arrived:
	case partition := <-w.freed:
		delete(w.awaited, partition)
	}
	return ctx.Err() == nil, nil
}

func (w *watcher) awaitLock(partition int) {
	// An error is met again, and reported, by the look that follows.
	if lock, err := w.group.lock(partition, 0); err == nil {
		_ = lock.Close()
	}
	w.freed <- partition
}
