// Package partition keeps one ordered log of segments: it appends, rolls, syncs
// and recovers, swaps in what the cleaner rewrote, and gives readers ranges whose
// byte positions cleaning never moves.
package partition

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/internal/base/settings"
	"topicfs/internal/base/watermark"
	"topicfs/segment"
)

// Options is what a log needs from its owner.
type Options struct {
	Pool     *segment.Pool
	Settings *settings.Topic
	Now      func() time.Time
	// Warn hears of damage, and of trouble that no caller is told of.
	Warn func(error)
	// ReadOnly recovers in memory and changes no file. CatchUp then follows a writer.
	ReadOnly bool
	// ReadUncommitted shows readers aborted records, and those of open transactions.
	ReadUncommitted bool
	// Outcome, unless nil, tells a read-only log how a transaction has ended whose marker is yet to be written.
	Outcome func(OpenTxn) (committed, known bool)
	// Owned, unless nil, fails once a read-only log's folder has passed to another log.
	// It must not call into the log.
	Owned func() error
	// Committed, unless nil, keeps a read-only log from what may yet be undone. See segment.Folder.
	Committed func(measure func() error) (int64, error)
	// Watermark, unless nil, is where a writable log tells other processes of that.
	Watermark *watermark.Mark
	// ShortOfRoom, unless nil, says when indexes must leave the disk's last room to the manifest.
	ShortOfRoom func() bool
	// Producers, unless nil, has the log keep track of idempotent producers.
	Producers *producers.Registry
	// LeaderEpoch, unless nil, gives the epoch with which appended batches are stamped.
	LeaderEpoch func() int32
	// Archived, unless nil, is where a closed segment is read whose file is missing. See segment.Folder.
	Archived func(segment.Identity) segment.Archived
	// ArchivedTo, unless nil, returns the stable offset of the archive's copy. No cleaning may drop what lies from there on.
	ArchivedTo func() int64
	// FirstOffset is where a new log starts.
	FirstOffset int64
	// Dirtied, unless nil, is called when the log first differs from its checkpoint,
	// and after each roll or rebuilt index, which is a good time for the next one. It must not block.
	Dirtied func(rolled bool)
}

// Log is a partition's log. It is safe for concurrent use.
type Log struct {
	opts     Options
	mode     mode
	folder   *segment.Folder
	disk     disk.FS
	settings atomic.Pointer[settings.Topic]
	rank     uint64 // orders the append locks of several logs

	// The locks are taken in this order. manifestMu is held through a checkpoint or
	// a change to the list of closed segments; appends never wait for it.
	manifestMu, appendMu, mu sync.Mutex

	manifest   []byte // as last written; under manifestMu
	jitterMs   int64  // of the active segment; under appendMu
	firstNamed bool   // whether the first segment's name is known to be durable; under appendMu

	// Under mu. Readers keep copies of segments, so its elements never change.
	segments   []*segment.Segment
	tallies    tallies // of the first so many segments
	active     *link
	start      int64
	cleanedTo  int64
	relistings uint64 // counts the changes to segments
	generation uint32
	retired    []retiredSegment

	end       atomic.Int64
	stable    atomic.Int64
	cleanings atomic.Uint64 // counts changes to what a new reader would see first
	dirty     atomic.Bool
	closed    atomic.Pointer[error]

	producers      *producers.Table // nil while the log has no snapshot of them; under appendMu
	producersSaved atomic.Int64     // the offset of that snapshot

	lastManifest atomic.Pointer[manifest] // that a follower has read

	listed disk.Listed // of what another process writes; under appendMu

	txns            openTxns     // under appendMu
	transactionsEnd atomic.Int64 // a copy of its lastEnd
	brokerTxns      *brokerTxns  // of a broker's log; under appendMu

	syncer   syncer
	watchers watchers
}

// link chains the segments in the order they were rolled. A reader follows it from
// where it began, and so sees every later record even if cleaning gets there first.
type link struct {
	segment *segment.Segment
	next    atomic.Pointer[link]
}

// Configure changes the settings that later appends and rolls follow.
func (l *Log) Configure(s *settings.Topic) { l.settings.Store(s) }

// Bounds returns the first retained offset, and the one after the last that readers are shown.
func (l *Log) Bounds() (start, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.start, l.shownEnd()
}

// Cleanings counts the times that records have left the log.
func (l *Log) Cleanings() uint64 { return l.cleanings.Load() }

// Segments describes the segments, oldest first. The last is the active one.
func (l *Log) Segments() []segment.Summary {
	segments := l.segmentsFrom(0).segments
	summaries := make([]segment.Summary, len(segments))
	for i, s := range segments {
		summaries[i] = s.Summary()
	}
	return summaries
}

// SegmentAt returns the segment that holds an offset: the first one if that is
// deleted, and the active one if it is yet to be written.
func (l *Log) SegmentAt(offset int64) *segment.Segment { return l.segmentsFrom(offset).segments[0] }

// OffsetForTime returns the offset of the first retained record whose timestamp is
// at or after the given one. If there is none, it returns where readers' view ends, and false.
func (l *Log) OffsetForTime(ctx context.Context, timestamp int64) (offset int64, found bool, err error) {
	return l.offsetForTime(ctx, timestamp, l.shownEnd(), l.folder.Broker)
}

// RecordForTime is OffsetForTime as Kafka has it: below an offset of the caller's choice, and
// for markers and aborted records too. It returns the timestamp as well, or else -1 for both.
func (l *Log) RecordForTime(ctx context.Context, since, end int64) (offset, timestamp int64, err error) {
	from, found, err := l.offsetForTime(ctx, since, end, true)
	if err != nil || !found {
		return -1, -1, err
	}
	for rec, err := range batch.Scan(ctx, l.StreamAll(from), from, end) {
		if err != nil {
			return -1, -1, err
		}
		return rec.Offset, rec.Timestamp, nil
	}
	return -1, -1, nil
}

func (l *Log) offsetForTime(ctx context.Context, timestamp, end int64, evenHidden bool) (offset int64, found bool, err error) {
	if err := l.closedError(); err != nil {
		return 0, false, err
	}
	list := l.segmentsFrom(0)
	for _, s := range list.segments[list.tallies.countBefore(timestamp):] {
		if offset, found, err = s.OffsetForTime(ctx, list.from, end, timestamp, evenHidden); found || err != nil {
			return offset, found, err
		}
	}
	return max(end, list.from), false, nil
}

// segmentList is the segments that hold the offsets from some point on.
type segmentList struct {
	from      int64 // clipped to the log's start
	segments  []*segment.Segment
	tallies   tallies // of the first so many of them
	last      *link
	cleanings uint64
}

func (l *Log) segmentsFrom(from int64) segmentList {
	l.mu.Lock()
	defer l.mu.Unlock()
	from = max(from, l.start)
	first := indexOf(l.segments, from)
	return segmentList{
		from:      from,
		segments:  slices.Clip(l.segments[first:]),
		tallies:   l.tallies.after(first),
		last:      l.active,
		cleanings: l.cleanings.Load(),
	}
}

// indexOf finds the last segment that starts at or below offset, or else the first.
func indexOf(segments []*segment.Segment, offset int64) int {
	return max(sort.Search(len(segments), func(i int) bool { return segments[i].Base() > offset })-1, 0)
}

// pop takes the list's oldest segment, and then those rolled since. It returns nil after the active one.
func (s *segmentList) pop() *segment.Segment {
	if len(s.segments) > 0 {
		oldest := s.segments[0]
		s.skip(1)
		return oldest
	}
	next := s.last.next.Load()
	if next == nil {
		return nil
	}
	s.segments, s.last = nil, next
	return next.segment
}

func (s *segmentList) skip(count int) {
	s.segments, s.tallies = s.segments[count:], s.tallies.after(count)
}

// more reports whether pop has a segment, so that the last one it gave is complete.
func (s *segmentList) more() bool { return len(s.segments) > 0 || s.last.next.Load() != nil }

// Close checkpoints the log, so that the next Open has nothing to check, and releases it.
func (l *Log) Close() error {
	cause := error(fault.Closed.Errorf("%s is closed", l.folder.Path))
	if !l.stop(cause) {
		return nil
	}
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	defer l.release(cause)
	return l.mode.close()
}

// Discard releases a log that is being deleted. Later calls fail with cause.
func (l *Log) Discard(cause error) {
	if l.stop(cause) {
		l.manifestMu.Lock()
		defer l.manifestMu.Unlock()
		l.release(cause)
		// The folder is about to be renamed, which a sync that is under way would take for a failed disk.
		l.syncer.mu.Lock()
		running := l.syncer.running
		l.syncer.mu.Unlock()
		if running != nil {
			<-running
		}
	}
}

func (l *Log) stop(cause error) bool {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	return l.closed.CompareAndSwap(nil, &cause)
}

func (l *Log) release(cause error) {
	l.appendMu.Lock()
	l.dropProducers()
	l.opts.Watermark.Release()
	l.appendMu.Unlock()
	l.mu.Lock()
	segments, retired := l.segments, l.retired
	l.mu.Unlock()
	for _, s := range segments {
		s.Close(cause)
	}
	for _, r := range retired {
		r.segment.Close(cause)
	}
	l.watchers.wake()
}

func (l *Log) closedError() error {
	if cause := l.closed.Load(); cause != nil {
		return *cause
	}
	return nil
}

// WriteError returns why the log takes no writes, or nil.
func (l *Log) WriteError() error {
	return cmp.Or(l.mode.writeErr, l.closedError(), l.syncer.failure())
}
