package partition

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/segment"
)

// Image is all that a log held at one moment, but for its segments' bytes. An archive is made of images.
type Image struct {
	Start, CleanedTo int64
	// Segments ends in the one that was active.
	Segments []SegmentImage
	// TransactionsEnd is the offset after the last batch of any transaction, or 0.
	TransactionsEnd int64
	Open            []OpenTxn
	Producers       producers.Snapshot
}

// SegmentImage is a segment in an Image.
type SegmentImage struct {
	segment.Summary
	// Aborted is in the order of the transactions' markers.
	Aborted []batch.AbortedTxn
	// Segment is nil unless the image was taken of an open log.
	Segment *segment.Segment
}

// End returns the offset after the last batch.
func (i *Image) End() int64 { return i.Segments[len(i.Segments)-1].Next }

// Version is equal for two images of an open log only if they are.
type Version struct {
	log            *Log
	end, cleanedTo int64
	relistings     uint64
}

// Capture is one log's share of CaptureAll.
type Capture struct {
	Log *Log
	// Version is that of an image which the caller has, if any, and afterwards the log's.
	Version Version
	// Image stays nil if the caller's is still right, and no transaction is open.
	Image *Image
}

// CaptureAll takes images of several logs at one and the same moment. What they describe need not be durable yet.
func CaptureAll(captures []*Capture) {
	sorted := slices.SortedFunc(slices.Values(captures), func(a, b *Capture) int { return cmp.Compare(a.Log.rank, b.Log.rank) })
	for _, c := range sorted {
		c.Log.appendMu.Lock()
	}
	closed := make([][]*segment.Segment, len(sorted))
	for i, c := range sorted {
		closed[i] = c.takeActive()
		c.Log.appendMu.Unlock()
	}
	for i, c := range sorted {
		if c.Image != nil {
			c.Image.addClosed(closed[i])
		}
	}
}

// takeActive takes all that an append can change, and returns the closed segments. It needs appendMu.
func (c *Capture) takeActive() (closed []*segment.Segment) {
	l := c.Log
	l.mu.Lock()
	version, segments, start := Version{l, l.end.Load(), l.cleanedTo, l.relistings}, l.segments, l.start
	l.mu.Unlock()
	if c.Image = nil; version == c.Version && len(l.txns.byProducer) == 0 {
		return nil
	}
	active := segments[len(segments)-1]
	c.Version, c.Image = version, &Image{
		Start: start, CleanedTo: version.cleanedTo, TransactionsEnd: l.txns.lastEnd, Open: l.txns.oldestFirst(),
		Segments: []SegmentImage{{Summary: active.Summary(), Segment: active}},
	}
	if l.producers != nil {
		c.Image.Producers = l.producers.Snapshot(version.end)
	}
	return segments[:len(segments)-1]
}

// addClosed also adds the aborted transactions, without those whose markers have come since.
func (i *Image) addClosed(closed []*segment.Segment) {
	all, end := make([]SegmentImage, 0, len(closed)+1), i.End()
	for _, s := range closed {
		all = append(all, SegmentImage{Summary: s.Summary(), Segment: s})
	}
	i.Segments = append(all, i.Segments...)
	for n := 0; n < len(i.Segments) && i.TransactionsEnd > 0; n++ {
		s := &i.Segments[n]
		s.Aborted = slices.DeleteFunc(s.Segment.Aborted(0, end), func(txn batch.AbortedTxn) bool { return txn.Last >= end })
		slices.SortFunc(s.Aborted, func(a, b batch.AbortedTxn) int { return cmp.Compare(a.Last, b.Last) })
	}
}

// OpenImage returns a read-only log that has no folder, and reads all its segments from opts.Archived. name is for messages.
func OpenImage(name string, opts Options, image *Image) (*Log, error) {
	opts.ReadOnly = true
	l := &Log{opts: opts, disk: opts.Pool.Disk()}
	l.folder = &segment.Folder{Pool: opts.Pool, Path: name, ReadOnly: true, ReadUncommitted: opts.ReadUncommitted, Archived: opts.Archived, Warn: opts.Warn}
	l.txns.abort, l.mode = l.addAborted, l.followerMode()
	return l, l.Follow(image)
}

// Follow brings a log of OpenImage to a later image. After fault.Stale it must be discarded and opened anew.
func (l *Log) Follow(image *Image) error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if image.End() < l.end.Load() {
		return fault.Stale.Errorf("%s was put back to an earlier state", l.folder.Path).Remedy("open the file again")
	}
	// Cleaning forgets which transactions were aborted, and a follower that has skipped some images may never have heard.
	for _, s := range l.segments {
		isKept := func(described SegmentImage) bool { return described.Identity() == s.Identity() }
		if len(l.txns.byProducer) > 0 && s.Summary().Next > l.stable.Load() && !slices.ContainsFunc(image.Segments, isKept) {
			return l.errCleanedUndecided()
		}
	}
	segments := make([]*segment.Segment, len(image.Segments))
	for i, described := range image.Segments {
		if known := indexOf(l.segments, described.Base); l.active != nil && l.segments[known].Identity() == described.Identity() {
			segments[i] = l.segments[known]
		} else {
			segments[i] = segment.Open(l.folder, described.Summary)
		}
		for _, txn := range described.Aborted[min(segments[i].AbortedCount(), len(described.Aborted)):] {
			segments[i].AddAborted(txn)
		}
		segments[i].GrowTo(described.Summary)
	}
	if err := l.replaceSegments(segments); err != nil {
		return err
	}
	l.txns.byProducer, l.txns.lastEnd = map[int64]*OpenTxn{}, image.TransactionsEnd
	for _, txn := range image.Open {
		l.txns.byProducer[txn.ProducerID] = &txn
	}
	l.advance(image.Start)
	l.watchers.wake()
	return nil
}

// WriteImage durably makes a log in the empty folder dir, whose new records start a segment of their own.
// With download it gets the files of the image's segments. Otherwise it reads them from opts.Archived.
func WriteImage(ctx context.Context, dir string, opts Options, image *Image, download bool) error {
	fsys := opts.Pool.Disk()
	folder := &segment.Folder{
		Pool: opts.Pool, Path: dir, ExtrasPath: filepath.Join(dir, ExtrasName), Archived: opts.Archived, Warn: opts.Warn,
		IndexInterval: func() int64 { return opts.Settings.IndexIntervalBytes },
	}
	if err := fsys.Mkdir(folder.ExtrasPath); err != nil {
		return err
	}
	m := manifest{start: image.Start, cleanedTo: image.CleanedTo, transactions: transactionState{stable: image.End(), lastEnd: image.TransactionsEnd}}
	for _, txn := range image.Open {
		m.transactions.stable = min(m.transactions.stable, txn.First)
	}
	for _, s := range image.Segments {
		if s.Bytes == 0 {
			continue
		}
		if download {
			var err error
			if s.Summary, err = segment.Download(ctx, folder, s.Summary); err != nil {
				return err
			}
		}
		m.segments = append(m.segments, s.Summary)
		for _, txn := range s.Aborted {
			m.transactions.aborted = append(m.transactions.aborted, abortedIn{s.Base, txn})
		}
	}
	m.segments = append(m.segments, segment.Empty(image.End(), 0))
	_, err := segment.Create(folder, image.End())
	if err == nil && !image.Producers.Empty() {
		var encoded []byte
		if encoded, err = image.Producers.Encode(); err == nil {
			err = disk.WriteMirrored(fsys, filepath.Join(folder.ExtrasPath, producersName), encoded)
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(disk.WriteMirrored(fsys, filepath.Join(folder.ExtrasPath, manifestName), m.encode()), fsys.SyncDir(dir))
}
