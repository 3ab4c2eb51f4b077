package archived

import (
	"context"
	"io/fs"
	"os"
	"sync"
	"time"

	"topicfs/internal/archive"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/logreader"
	"topicfs/partition"
	"topicfs/segment"
)

// part implements source.Partition.
type part struct {
	source.ReadOnlyPartition
	logreader.Reader
	log imageLog
}

func newPart(s *Source, id archive.LogID) *part {
	p := &part{ReadOnlyPartition: source.ReadOnlyPartition{Refusal: errReadOnly}, log: imageLog{source: s, id: id}}
	p.Reader = logreader.Reader{Log: p.log.open, Dir: id.Folder(), ReadUncommitted: !s.opts.Settings.ReadCommitted}
	return p
}

func (p *part) LastAppend() time.Time {
	log, err := p.log.open()
	if err != nil || log.End() == 0 {
		return time.Time{}
	}
	at, _ := log.SegmentAt(log.End() - 1).Modified() // an empty segment has no date
	return at
}

// Erasures cannot tell one from any other cleaning.
func (p *part) Erasures() int64 {
	if log, err := p.log.open(); err == nil {
		return int64(log.Cleanings())
	}
	return 0
}

func (p *part) SegmentFiles(context.Context) ([]fs.FileInfo, error) { return nil, nil }

func (p *part) OpenSegmentFile(context.Context, string) (*os.File, error) {
	return nil, fault.NotFound.Errorf("an archive's segments are objects in its store, and no files here")
}

// imageLog is a log of the source's image. It is opened at its first use, and follows the image from then on.
type imageLog struct {
	source *Source
	id     archive.LogID

	mu    sync.Mutex
	shown *archive.Log // nil for a log that was never written to
	log   *partition.Log
	ended error
}

func (l *imageLog) image() *partition.Image {
	if l.shown == nil {
		return &partition.Image{Segments: []partition.SegmentImage{{Summary: segment.Empty(0, 0)}}}
	}
	return l.shown.Image()
}

func (l *imageLog) open() (_ *partition.Log, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.log != nil || l.ended != nil {
		return l.log, l.ended
	}
	s := l.source
	// The log calls the first two functions only while it takes an image, and so under mu.
	l.log, err = partition.OpenImage(l.id.Folder(), partition.Options{
		Archived: func(id segment.Identity) segment.Archived { return s.archive.Segment(l.id, l.shown, id) },
		Outcome: func(open partition.OpenTxn) (committed, known bool) {
			committed = l.shown.IsCommitted(open)
			return committed, committed || s.isPast
		},
		Pool: s.pool, ReadUncommitted: !s.opts.Settings.ReadCommitted, Warn: func(err error) { fault.Report(s.opts.Log, l.id.Folder(), err) },
	}, l.image())
	if err == nil {
		l.warnIfStuck()
	}
	return l.log, err
}

// warnIfStuck tells a reader why the log ends early, if its writer seems to have gone.
func (l *imageLog) warnIfStuck() {
	const silence = time.Minute
	s := l.source
	if _, shown := l.log.Bounds(); shown < l.log.End() && s.opts.Now().Sub(s.archive.Describe().AsOf) > silence {
		fault.Report(s.opts.Log, l.id.Folder(), fault.Busy.Errorf(
			"a transaction that is open since offset %d hides all up to the log's end at %d, committed records too", shown, l.log.End()).
			Remedy("if its writer is lost, add --as-of 0s, which takes it for aborted"))
	}
}

func (l *imageLog) show(next *archive.Log, wasRewound bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if next == l.shown && !wasRewound {
		return
	}
	if l.shown = next; l.log == nil {
		return
	}
	var err error = fault.Stale.Errorf("a restore has put the archive back to an earlier state").Remedy("open the file again")
	if !wasRewound {
		err = l.log.Follow(l.image())
	}
	if err != nil {
		l.log.Discard(err)
		l.log = nil
	}
}

func (l *imageLog) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.log != nil {
		l.log.Wake()
	}
}

func (l *imageLog) end(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.log != nil {
		l.log.Discard(cause)
	}
	l.log, l.ended = nil, cause
}
