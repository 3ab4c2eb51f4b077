package logreader

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/fsnotify/fsnotify"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/partition"
)

// Watcher wakes readers when another process changes a folder.
// It starts with the first of them.
type Watcher struct {
	mu     sync.Mutex
	events *fsnotify.Watcher
	wakes  map[string]map[*chan<- struct{}]struct{} // by folder
	closed bool
}

// watch returns a stop function even beside an error, and wakes at close regardless.
func (w *Watcher) watch(dir string, wake chan<- struct{}) (stop func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		send(wake)
		return func() {}, nil
	}
	if w.wakes == nil {
		w.wakes = map[string]map[*chan<- struct{}]struct{}{}
	}
	if w.wakes[dir] == nil {
		w.wakes[dir] = map[*chan<- struct{}]struct{}{}
	}
	w.wakes[dir][&wake] = struct{}{}
	if w.events == nil {
		if w.events, err = fsnotify.NewWatcher(); err == nil {
			go w.relay(w.events)
		}
	}
	if err == nil {
		err = w.events.Add(dir)
	}
	return func() { w.forget(dir, &wake) }, err
}

func (w *Watcher) forget(dir string, wake *chan<- struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.wakes[dir], wake)
	if len(w.wakes[dir]) == 0 && w.events != nil {
		delete(w.wakes, dir)
		_ = w.events.Remove(dir) // it fails only if the folder has gone, and its watch with it
	}
}

func (w *Watcher) relay(events *fsnotify.Watcher) {
	for {
		select {
		case event, open := <-events.Events:
			if !open {
				return
			}
			w.Wake(event.Name, filepath.Dir(event.Name))
		case lost := <-events.Errors:
			if lost != nil {
				w.wakeAll()
			}
		}
	}
}

// Wake wakes the readers of some folders.
func (w *Watcher) Wake(dirs ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, dir := range dirs {
		for wake := range w.wakes[dir] {
			send(*wake)
		}
	}
}

func (w *Watcher) wakeAll() {
	w.mu.Lock()
	dirs := slices.Collect(maps.Keys(w.wakes))
	w.mu.Unlock()
	w.Wake(dirs...)
}

func send(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Close wakes every reader.
func (w *Watcher) Close() error {
	w.mu.Lock()
	w.closed = true
	events := w.events
	w.mu.Unlock()
	w.wakeAll()
	if events == nil {
		return nil
	}
	return events.Close()
}

// liveRange is a range of a log that another process writes. It looks at the folder whenever it is asked to grow.
type liveRange struct {
	logRange
	reader *Reader
	log    *partition.Log
}

func (r liveRange) Grow(ctx context.Context) (end, size int64, err error) {
	log, refreshErr := r.reader.Log()
	if refreshErr == nil && log != r.log {
		refreshErr = fault.Stale.Errorf("%s was cleaned, truncated or moved", r.reader.Dir).Remedy("open the file again")
	}
	end, size, err = r.Range.Grow(ctx)
	return end, size, cmp.Or(err, refreshErr)
}

func (r liveRange) Current() bool {
	_, err := r.reader.Log()
	return err == nil && r.Range.Current()
}

// liveScanner looks at the folder whenever it runs out, or finds that a file has gone.
type liveScanner struct {
	source.Scanner
	reader *Reader
}

func (s liveScanner) Next(ctx context.Context, end int64) (batch.Batch, error) {
	b, err := s.Scanner.Next(ctx, end)
	if !errors.Is(err, io.EOF) && !errors.Is(err, fault.Stale) {
		return b, err
	}
	if _, err := s.reader.Log(); err != nil {
		return nil, err
	}
	return s.Scanner.Next(ctx, end)
}

// watchFolder covers the root too, which is where a topic gains partitions or is deleted.
func (r *Reader) watchFolder(wake chan<- struct{}) (stop func()) {
	stopOwn, ownErr := r.Watcher.watch(r.Dir, wake)
	stopRoot, rootErr := r.Watcher.watch(filepath.Dir(r.Dir), wake)
	if err := cmp.Or(rootErr, ownErr); err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.Report(fault.OverLimit.Errorf("readers will not be woken by appends: %w", err).
			Remedy("raise fs.inotify.max_user_watches and max_user_instances"))
	}
	return func() {
		stopOwn()
		stopRoot()
	}
}
