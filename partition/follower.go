package partition

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"math"
	"slices"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// CatchUp brings a follower, a log that is open read-only, up to date with its owner.
// After fault.Stale the log must be discarded and opened anew.
func (l *Log) CatchUp() error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if err := l.closedError(); err != nil {
		return err
	}
	if l.wasCutBack() {
		return fault.Stale.Errorf("the mount that writes %s has undone a failed write that was already seen here", l.folder.Path).
			Remedy("open the file again")
	}
	// Read the manifest first, so that the appends scanned next include all that it lists.
	m, listed, err := l.newerManifest()
	if err == nil {
		err = l.catchUpAppends()
	}
	if err == nil && m.encoded != nil {
		if err = l.catchUpCleaning(m); err == nil {
			l.manifest, err = m.encoded, l.catchUpAppends()
		}
	}
	if err == nil {
		l.listed = listed
	}
	return err
}

// HeldBack reports whether a follower has last found bytes that its writer had not committed.
func (l *Log) HeldBack() bool { return l.SegmentAt(math.MaxInt64).HeldBack() }

// wasCutBack looks at the newest segment that holds anything.
func (l *Log) wasCutBack() bool {
	for _, s := range slices.Backward(l.segments) {
		if cut := s.WasCutBack(); cut || s.Summary().Bytes > 0 {
			return cut
		}
	}
	return false
}

// newerManifest returns an empty manifest unless the writer has replaced it.
func (l *Log) newerManifest() (manifest, disk.Listed, error) {
	extras, err := l.disk.Stat(l.folder.ExtrasPath)
	if errors.Is(err, fs.ErrNotExist) || err == nil && l.listed.Covers(extras.ModTime()) {
		return manifest{}, l.listed, nil
	}
	if err != nil {
		return manifest{}, l.listed, err
	}
	listed := l.listed.Next(extras.ModTime())
	m, err := l.currentManifest()
	if bytes.Equal(m.encoded, l.manifest) {
		m = manifest{}
	}
	return m, listed, err
}

// currentManifest reads the whole file only if it has changed, since a follower asks for each segment that it opens.
func (l *Log) currentManifest() (manifest, error) {
	if last := l.lastManifest.Load(); last != nil && last.version.IsAt(l.disk, l.manifestPath()) {
		return *last, nil
	}
	m, err := l.readManifest()
	if m.encoded != nil {
		m.version = disk.VersionOf(m.encoded)
		l.lastManifest.Store(&m)
	}
	return m, err
}

// catchUpAppends needs no listing, since each segment starts where the last one ended.
func (l *Log) catchUpAppends() error {
	for {
		active := l.active.segment
		// A missing file has no new records. A read of it reports the error.
		if err := active.Recover(); err != nil && !errors.Is(err, fault.Damaged) && !errors.Is(err, fault.Stale) {
			return err
		}
		if l.txns.contradicted != nil {
			return l.txns.contradicted
		}
		end := active.Summary().Next
		l.end.Store(end)
		l.advanceStable()
		if end == active.Base() || active.HeldBack() {
			return nil
		}
		next := segment.Open(l.folder, segment.Empty(end, 0))
		if rolled, err := next.Exists(); !rolled {
			return err
		}
		l.activate(next)
	}
}

// catchUpCleaning makes the segments those of the manifest and those rolled since.
func (l *Log) catchUpCleaning(m manifest) error {
	segments := make([]*segment.Segment, len(m.segments))
	for i, summary := range m.segments {
		known := l.segments[indexOf(l.segments, summary.Base)]
		if known.Identity() != summary.Identity() || known.Summary().Next < summary.Next {
			known = segment.Open(l.folder, summary)
		}
		segments[i] = known
	}
	lastBase := segments[len(segments)-1].Base()
	if i := slices.IndexFunc(l.segments, func(s *segment.Segment) bool { return s.Base() > lastBase }); i >= 0 {
		segments = append(segments, l.segments[i:]...)
	}
	// Cleaning removes markers, so those that have not been read by now may never be.
	missed := l.end.Load() < m.next()
	if missed && len(l.txns.byProducer) > 0 {
		return l.errCleanedUndecided()
	}
	err := l.replaceSegments(segments)
	if err == nil && missed {
		err = l.loadTransactions(&m)
	}
	if err == nil {
		l.advance(m.start)
	}
	return err
}

func (l *Log) errCleanedUndecided() error {
	return fault.Stale.Errorf("%s was cleaned before the end of a transaction was read", l.folder.Path).Remedy("open the file again")
}

// holds asks the disk whether a segment is still part of the log.
func (l *Log) holds(id segment.Identity) (bool, error) {
	if l.opts.Owned != nil {
		if err := l.opts.Owned(); err != nil {
			return false, err
		}
	}
	m, err := l.currentManifest()
	if err != nil || len(m.segments) == 0 || id.Base > m.segments[len(m.segments)-1].Base {
		return err == nil, err
	}
	i, found := slices.BinarySearchFunc(m.segments, id.Base, func(s segment.Summary, base int64) int { return cmp.Compare(s.Base, base) })
	return found && m.segments[i].Identity() == id, nil
}

// replaceSegments installs the segments that another process has written, and links them
// after the last active one, so that its readers go on into them. It needs appendMu.
func (l *Log) replaceSegments(segments []*segment.Segment) error {
	rolled, err := l.rolledSince(segments)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if known := len(l.segments); known > len(segments) || !slices.EqualFunc(l.segments, segments[:known], l.sameRecords) {
		l.cleanings.Add(1)
	}
	l.setSegments(segments, nil)
	for _, s := range rolled {
		l.chain(s)
	}
	return nil
}

func (l *Log) sameRecords(old, now *segment.Segment) bool {
	return now == old || l.isPackingOf(now, old)
}

func (l *Log) rolledSince(segments []*segment.Segment) ([]*segment.Segment, error) {
	if l.active == nil {
		return segments[len(segments)-1:], nil
	}
	last := l.active.segment
	if i := slices.Index(segments, last); i >= 0 {
		return segments[i+1:], nil
	}
	end := last.Summary().Next
	if end < segments[0].Base() || end > segments[len(segments)-1].Summary().Next {
		return nil, fault.Stale.Errorf("what followed offset %d in %s was cleaned away or truncated", end, l.folder.Path).
			Remedy("open the file again")
	}
	return segments[indexOf(segments, end):], nil
}

// advance moves the bounds on, never back, as far as the segments allow. It needs appendMu.
func (l *Log) advance(start int64) {
	end := l.active.segment.Summary().Next
	l.end.Store(max(end, l.end.Load()))
	l.advanceStable()
	l.mu.Lock()
	defer l.mu.Unlock()
	if start = min(max(start, l.segments[0].Base(), l.start), end); start != l.start {
		l.start = start
		l.cleanings.Add(1)
	}
	l.stable.Store(max(start, l.stable.Load()))
}
