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
