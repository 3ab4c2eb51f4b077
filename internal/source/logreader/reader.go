// Package logreader makes a partition.Log on this machine's disk a source.Reader.
package logreader

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/partition"
	"topicfs/segment"
)

// Reader implements source.Reader.
type Reader struct {
	// Log is asked at each call, so that a log can be opened late, or be gone.
	Log func() (*partition.Log, error)
	// Opened, unless nil, returns the log only if it is open already. It is for the folder's writer.
	Opened func() *partition.Log
	Disk   disk.FS
	// Dir is the log's folder.
	Dir string
	// ReadUncommitted says that the log was opened so.
	ReadUncommitted bool
	// Watcher is set if another process writes the folder. Each call of Log must then bring the
	// log up to date, and may return a new one. Report is told if the folder cannot be watched.
	Watcher *Watcher
	Report  func(error)
}

func (r *Reader) Bounds(context.Context) (start, stable int64, err error) {
	log, err := r.Log()
	if err != nil {
		return 0, 0, err
	}
	start, stable = log.Bounds()
	return start, stable, nil
}

func (r *Reader) Status(ctx context.Context) (source.Status, error) {
	log, err := r.Log()
	if err != nil {
		return source.Status{}, err
	}
	start, end := log.Bounds()
	totals := log.Totals()
	status := source.Status{
		StartOffset: start, StableOffset: log.Stable(), EndOffset: log.End(), Segments: totals.Segments, Bytes: totals.Bytes,
		FirstTimestamp: batch.NoTimestamp, LastTimestamp: totals.MaxTimestamp,
	}
	if start == end {
		status.LastTimestamp = batch.NoTimestamp
	}
	if source.WantsFirstTimestamp(ctx) {
		status.FirstTimestamp, err = firstTimestamp(ctx, log, start, end)
	}
	return status, err
}

// firstTimestamp answers even if the log is damaged or its archive is away, since that is when people look at a status.
func firstTimestamp(ctx context.Context, log *partition.Log, start, end int64) (int64, error) {
	const patience = time.Second
	reading, first := ctx, log.SegmentAt(start)
	if first.IsArchived() {
		var cancel context.CancelFunc
		reading, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	for rec, err := range batch.Scan(reading, log.Stream(start), start, end) {
		if err == nil {
			return rec.Timestamp, nil
		}
		if ctx.Err() != nil || !first.IsArchived() && !errors.Is(err, fault.Damaged) && !errors.Is(err, fault.Stale) {
			return batch.NoTimestamp, err
		}
	}
	return batch.NoTimestamp, nil
}

func (r *Reader) OffsetForTime(ctx context.Context, timestamp int64) (offset int64, found bool, err error) {
	log, err := r.Log()
	if err != nil {
		return 0, false, err
	}
	return log.OffsetForTime(ctx, timestamp)
}

func (r *Reader) Spans(ctx context.Context, from, to int64, filter batch.Filter) ([]batch.Span, error) {
	log, err := r.Log()
	if err != nil {
		return nil, err
	}
	return log.Spans(ctx, from, to, filter)
}

func (r *Reader) OpenRange(_ context.Context, from, to int64, measure batch.Measure) (source.Range, error) {
	log, err := r.Log()
	if err != nil {
		return nil, err
	}
	return r.rangeOf(log, log.Range(from, to, measure)), nil
}

func (r *Reader) rangeOf(log *partition.Log, pinned *partition.Range) source.Range {
	if r.Watcher != nil {
		return liveRange{logRange{pinned}, r, log}
	}
	return logRange{pinned}
}

type logRange struct{ *partition.Range }

func (r logRange) Scan(from int64) source.Scanner { return r.Range.Scan(from) }

// Close has nothing to release: a range holds no file open.
func (logRange) Close() {}

func (r *Reader) EstimateBytes(_ context.Context, from, to int64) (int64, error) {
	return r.Estimate(from, to, func(s segment.Summary) int64 { return s.LineBytes })
}

// Estimate adds up each segment's size, in proportion to its offsets that lie in [from, to).
func (r *Reader) Estimate(from, to int64, sizeOf func(segment.Summary) int64) (size int64, err error) {
	log, err := r.Log()
	if err != nil {
		return 0, err
	}
	start, stable := log.Bounds()
	for _, s := range log.Segments() {
		if offsets := min(to, stable, s.Next) - max(from, start, s.Base); offsets > 0 && sizeOf(s) > 0 {
			size += max(int64(float64(sizeOf(s))*float64(offsets)/float64(s.Next-s.Base)), 1)
		}
	}
	return size, nil
}

func (r *Reader) Stream(_ context.Context, from int64, wake chan<- struct{}) (source.Scanner, error) {
	log, err := r.Log()
	if err != nil {
		return nil, err
	}
	var scanner source.Scanner = log.Stream(from)
	if r.Watcher != nil {
		scanner = liveScanner{scanner, r}
	}
	if wake != nil {
		scanner = &watchedScanner{scanner, r.Watch(wake)}
	}
	return scanner, nil
}

type watchedScanner struct {
	source.Scanner
	stop func()
}

func (s *watchedScanner) Close() {
	s.stop()
	s.Scanner.Close()
}

// Watch wakes at once if there is no log, so that the caller goes on to meet the reason.
func (r *Reader) Watch(wake chan<- struct{}) (stop func()) {
	if r.Watcher != nil {
		return r.watchFolder(wake)
	}
	stop = func() {}
	log, err := r.Log()
	if err == nil {
		stop = log.Watch(wake)
		_, err = r.Log() // it may have closed before the watch began
	}
	if err != nil {
		send(wake)
	}
	return stop
}

func isSegmentFile(name string) bool {
	parsed, ok := segment.ParseName(name)
	return ok && !parsed.Staged && !parsed.Retired
}

func (r *Reader) SegmentFiles(context.Context) (files []fs.FileInfo, err error) {
	if _, err := r.Log(); err != nil {
		return nil, err
	}
	entries, err := r.Disk.ReadDir(r.Dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !isSegmentFile(entry.Name()) {
			continue
		}
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

// LastAppend dates the newest .log file that holds anything. It does not open the log, since listing
// the topics would then recover them all.
func (r *Reader) LastAppend() time.Time {
	if at, known := r.lastAppendOfOpenLog(); known {
		return at
	}
	entries, _ := r.Disk.ReadDir(r.Dir) // a folder that cannot be read has no date
	for _, entry := range slices.Backward(entries) {
		if name, ok := segment.ParseName(entry.Name()); ok && name.Log && !name.Staged && !name.Retired {
			if info, err := entry.Info(); err == nil && info.Size() > 0 {
				return info.ModTime()
			}
		}
	}
	return time.Time{}
}

// lastAppendOfOpenLog spares the listing, which with a thousand segments takes longer than finding a record.
func (r *Reader) lastAppendOfOpenLog() (at time.Time, known bool) {
	var log *partition.Log
	if r.Opened != nil {
		log = r.Opened()
	}
	if log == nil {
		return at, false
	}
	_, end := log.Bounds()
	newest := log.SegmentAt(end - 1)
	at, err := newest.Modified()
	return at, err == nil && newest.Summary().Bytes > 0
}

// OpenSegmentFile goes past the disk seam, since the kernel needs a real descriptor.
func (r *Reader) OpenSegmentFile(_ context.Context, name string) (*os.File, error) {
	if _, err := r.Log(); err != nil {
		return nil, err
	}
	if isSegmentFile(name) {
		if file, err := os.Open(filepath.Join(r.Dir, name)); !errors.Is(err, fs.ErrNotExist) {
			return file, err
		}
	}
	return nil, fault.NotFound.Errorf("%s has no segment file %q", filepath.Base(r.Dir), name)
}
