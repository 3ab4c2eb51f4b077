package partition

import (
	"errors"
	"math"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// BrokerOptions says how to read a partition folder that Kafka wrote.
type BrokerOptions struct {
	Pool *segment.Pool
	Warn func(error)
	// CachePath is a folder for position indexes. Without one they are built on every run.
	CachePath string
	// ReadUncommitted shows aborted records, and those of open transactions.
	ReadUncommitted bool
	// AbortOpen hides the records of open transactions, in place of all from there on.
	AbortOpen bool
}

// BrokerCheckpoints is what the files at the root of a broker's folder say of a partition.
type BrokerCheckpoints struct {
	// Start hides the offsets below it.
	Start int64
	// Flushed is the recovery point: all below it reached the disk whole.
	Flushed int64
	// Unclean says that the broker is running or has crashed, so that its indexes of
	// aborted transactions may lack what lies past Flushed.
	Unclean bool
}

// OpenBroker opens a broker's partition for reading, and changes nothing in it.
// Refresh catches up with a running broker.
func OpenBroker(dir string, opts BrokerOptions, checkpoints BrokerCheckpoints) (*Log, error) {
	const kafkaIndexInterval = 4096
	l := &Log{opts: Options{Pool: opts.Pool, Warn: opts.Warn, ReadOnly: true}, disk: opts.Pool.Disk()}
	l.brokerTxns = &brokerTxns{opts: opts, open: &l.txns, aborted: batch.Aborted{}}
	l.txns.abort = l.brokerTxns.abort
	if opts.AbortOpen {
		l.opts.Outcome = func(OpenTxn) (committed, known bool) { return false, true }
	}
	l.folder = &segment.Folder{
		Pool: opts.Pool, Path: dir, ExtrasPath: opts.CachePath, ReadOnly: true, Broker: true,
		Aborted:       l.brokerTxns.isAborted,
		Following:     l.following,
		IndexInterval: func() int64 { return kafkaIndexInterval },
		Warn:          opts.Warn,
	}
	l.mode = l.brokerMode()
	if err := l.Refresh(checkpoints); err != nil {
		l.release(err)
		return nil, err
	}
	return l, nil
}

// Empty returns a read-only log without records, to stand in for a folder that is not there.
func Empty(dir string, pool *segment.Pool) *Log {
	l := &Log{opts: Options{Pool: pool, ReadOnly: true}, disk: pool.Disk(), folder: &segment.Folder{Pool: pool, Path: dir, ReadOnly: true}}
	l.mode = l.followerMode()
	l.activate(segment.Open(l.folder, segment.Empty(0, 0)))
	return l
}

// Refresh brings a broker's log up to date. After fault.Stale, as when the broker
// truncated the log, it must be discarded and opened anew.
func (l *Log) Refresh(checkpoints BrokerCheckpoints) error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if err := l.closedError(); err != nil {
		return err
	}
	folder, err := l.disk.Stat(l.folder.Path)
	if err != nil {
		return err
	}
	if l.listed.Covers(folder.ModTime()) {
		err = l.active.segment.CatchUp(segment.StillOpen, checkpoints.Flushed)
	} else {
		listed := l.listed.Next(folder.ModTime())
		if err = l.relist(checkpoints); err == nil {
			l.listed = listed
		}
	}
	if err != nil {
		return err
	}
	if err := l.brokerTxns.catchUp(l.segments); err != nil {
		return err
	}
	l.advance(checkpoints.Start)
	return nil
}

// relist makes the log's segments those in the folder, keeping the ones it knows.
func (l *Log) relist(checkpoints BrokerCheckpoints) error {
	listing, err := listBrokerFolder(l.disk, l.folder.Path)
	if err != nil {
		return err
	}
	segments, err := l.openExternal(listing.logs, checkpoints.Flushed)
	if err != nil {
		return err
	}
	if l.active == nil {
		err = l.brokerTxns.load(l.disk, listing, segments, checkpoints)
	} else if !slices.Contains(segments, l.active.segment) {
		if err = l.active.segment.CatchUp(segment.StillOpen, 0); err == nil {
			err = l.checkKeptIn(segments)
		}
	}
	if err != nil {
		return err
	}
	return l.replaceSegments(segments)
}

// checkKeptIn tells why the active segment has gone: the cleaner has replaced it, or the
// broker has truncated the log to an earlier one, which gives fault.Stale.
func (l *Log) checkKeptIn(segments []*segment.Segment) error {
	for _, s := range l.segments {
		if err := s.CheckKeptIn(segments[indexOf(segments, s.Summary().Next-1)]); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) following(s *segment.Segment) *segment.Segment {
	segments := l.segmentsFrom(0).segments
	if i := indexOf(segments, s.Base()); i+1 < len(segments) {
		return segments[i+1]
	}
	return nil
}

// openExternal applies Kafka's recovery rule for .swap files: one replaces all that it covers.
func (l *Log) openExternal(logs []brokerLog, flushed int64) ([]*segment.Segment, error) {
	var segments []*segment.Segment
	swappedTo := int64(0)
	for _, log := range logs {
		if log.base < swappedTo {
			continue
		}
		var s *segment.Segment
		if i := indexOf(l.segments, log.base); i < len(l.segments) && l.segments[i].Base() == log.base && l.segments[i].Is(log.file) {
			s = l.segments[i]
		} else {
			s = segment.OpenExternal(l.folder, log.base, log.suffix, log.file)
		}
		if log.suffix == swapSuffix {
			if err := s.CatchUp(segment.StillOpen, 0); err != nil {
				return nil, err
			}
			swappedTo = max(s.Summary().Next, log.base+1)
		}
		segments = append(segments, s)
	}
	if len(segments) == 0 {
		return nil, fault.Damaged.Errorf("%s holds no .log file", l.folder.Path)
	}
	for i, s := range segments {
		next := int64(segment.StillOpen)
		if i+1 < len(segments) {
			next = segments[i+1].Base()
		}
		if next == segment.StillOpen || s.Summary().Next < next {
			if err := s.CatchUp(next, flushed); err != nil {
				return nil, err
			}
		}
	}
	return segments, nil
}

// saveBrokerIndexes keeps the position indexes for the next run. They are only a
// cache, so a failure costs time and nothing else.
func (l *Log) saveBrokerIndexes() error {
	if _, err := l.disk.Stat(l.folder.ExtrasPath); err != nil {
		return nil //nolint:nilerr // there is no cache folder
	}
	live := map[segment.Identity]bool{}
	segments := l.segmentsFrom(0).segments
	for _, s := range segments {
		live[s.Identity()] = true
	}
	err := l.removeExtras(func(id segment.Identity) bool { return !live[id] })
	for _, s := range segments {
		err = errors.Join(err, s.SaveExtras(segment.Summary{Bytes: math.MaxInt64}))
	}
	if err != nil {
		l.opts.Warn(err)
	}
	return nil
}
