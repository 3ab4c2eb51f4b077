package logreader

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/partition"
)

// Live reads a folder that another process writes. Each call of its Log must bring
// the log up to date, and may return a new one.
type Live struct {
	Reader
	Watcher *Watcher
	Report  func(error)
}

func (l *Live) OpenRange(_ context.Context, from, to int64, measure batch.Measure) (source.Range, error) {
	log, err := l.Log()
	if err != nil {
		return nil, err
	}
	return liveRange{logRange{log.Range(from, to, measure)}, l, log}, nil
}

// liveRange looks at the folder whenever it is asked to grow.
type liveRange struct {
	logRange
	live *Live
	log  *partition.Log
}

func (r liveRange) Grow(ctx context.Context) (end, size int64, err error) {
	log, refreshErr := r.live.Log()
	if refreshErr == nil && log != r.log {
		refreshErr = fault.Stale.Errorf("%s was cleaned, truncated or moved", r.live.Dir).Remedy("open the file again")
	}
	end, size, err = r.Range.Grow(ctx)
	return end, size, cmp.Or(err, refreshErr)
}

func (r liveRange) Current() bool {
	_, err := r.live.Log()
	return err == nil && r.Range.Current()
}

func (l *Live) Stream(ctx context.Context, from int64, wake chan<- struct{}) (source.Scanner, error) {
	stop := func() {}
	if wake != nil {
		stop = l.Watch(wake)
	}
	scanner, err := l.Reader.Stream(ctx, from, nil)
	if err != nil {
		stop()
		return nil, err
	}
	return liveScanner{scanner, l, stop}, nil
}

// liveScanner looks at the folder whenever it runs out, or finds that a file has gone.
type liveScanner struct {
	source.Scanner
	live *Live
	stop func()
}

func (s liveScanner) Next(ctx context.Context, end int64) (batch.Batch, error) {
	b, err := s.Scanner.Next(ctx, end)
	if !errors.Is(err, io.EOF) && !errors.Is(err, fault.Stale) {
		return b, err
	}
	if _, err := s.live.Log(); err != nil {
		return nil, err
	}
	return s.Scanner.Next(ctx, end)
}

func (s liveScanner) Close() {
	s.stop()
	s.Scanner.Close()
}

// Watch covers the root too, which is where a topic gains partitions or is deleted.
func (l *Live) Watch(wake chan<- struct{}) (stop func()) {
	stopOwn, ownErr := l.Watcher.watch(l.Dir, wake)
	stopRoot, rootErr := l.Watcher.watch(filepath.Dir(l.Dir), wake)
	if err := cmp.Or(rootErr, ownErr); err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.Report(fault.OverLimit.Errorf("readers will not be woken by appends: %w", err).
			Remedy("raise fs.inotify.max_user_watches and max_user_instances"))
	}
	return func() {
		stopOwn()
		stopRoot()
	}
}
