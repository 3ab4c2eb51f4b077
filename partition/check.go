package partition

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// Check verifies every checksum and index of the log, and changes nothing. With
// writing set, the end of the last file may be a write in progress, and indexes may
// wait in the writer's memory; neither is judged. An error means that it could not finish.
func (l *Log) Check(ctx context.Context, checker segment.Checker, writing bool) error {
	if problem := checker.Problem; writing {
		checker.Problem = func(err error) {
			if !errors.Is(err, segment.ErrIndexLags) {
				problem(err)
			}
		}
	}
	segments := l.segmentsFrom(0).segments
	for i, s := range segments {
		if err := l.checkSegment(ctx, s, checker, writing && i == len(segments)-1); err != nil {
			return err
		}
	}
	if !writing { // the files follow the manifest
		l.checkTxnIndexes(checker.Problem)
	}
	return l.mode.checkMetadata(checker.Problem)
}

func (l *Log) checkTxnIndexes(problem func(error)) {
	m, _ := decodeManifest(l.manifest) // without one, no such file is due
	for s, txns := range m.transactions.byMarker(l.segmentsFrom(0).segments) {
		if err := s.CheckTxnIndex(txns); err != nil {
			problem(err)
		}
	}
}

func (l *Log) checkMetadata(problem func(error)) error {
	for _, path := range []string{l.manifestPath(), l.producersPath()} {
		if _, err := disk.CheckMirrored(l.disk, path, false); err != nil && !errors.Is(err, fs.ErrNotExist) {
			problem(err)
		}
	}
	return l.checkExtras(func(_ string, err error) error {
		problem(err)
		return nil
	})
}

func (l *Log) checkSegment(ctx context.Context, s *segment.Segment, checker segment.Checker, writing bool) error {
	problem := func(err error) {
		if holds := l.folder.Holds; holds != nil {
			if held, holdsErr := holds(s.Identity()); holdsErr == nil && !held {
				return // the owner has cleaned the segment away meanwhile
			}
		}
		checker.Problem(err)
	}
	if _, err := s.Check(ctx, segment.Checker{Progress: checker.Progress, Problem: problem}); errors.Is(err, fault.Stale) {
		return nil // a live writer has cleaned it away
	} else if err != nil {
		return err
	}
	return l.mode.checkTail(ctx, s, writing, problem)
}

func checkOwnTail(_ context.Context, s *segment.Segment, writing bool, problem func(error)) error {
	if excess := s.ExcessBytes(); excess > 0 && !writing {
		problem(fault.Damaged.Errorf("%s ends in %d bytes that are no whole batch, after offset %d", s.Path(), excess, s.Summary().Next-1))
	}
	return nil
}

func (l *Log) checkExtras(bad func(path string, err error) error) error {
	entries, err := l.disk.ReadDir(l.folder.ExtrasPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if _, ok := segment.ParseExtraName(entry.Name()); ok {
			path := filepath.Join(l.folder.ExtrasPath, entry.Name())
			if cause := segment.CheckExtra(l.disk, path); cause != nil && !errors.Is(cause, fs.ErrNotExist) {
				err = errors.Join(err, bad(path, cause))
			}
		}
	}
	return err
}

// Repair makes the log in dir valid again, and tells opts.Warn what it did. It
// destroys nothing: damaged bytes move to the extras folder, and their offsets stay
// as a gap, like one that compaction leaves. Nothing else may have the log open.
func Repair(ctx context.Context, dir string, opts Options, progress func(bytes int64)) error {
	lostManifest, err := repairManifest(opts, filepath.Join(dir, ExtrasName, manifestName))
	if err != nil {
		return err
	}
	l, err := open(dir, opts, lostManifest)
	if err != nil {
		return err
	}
	l.dirty.Store(true)
	err = l.checkExtras(func(path string, cause error) error {
		opts.Warn(fmt.Errorf("removed an index that is built on demand: %w", cause))
		return l.disk.Remove(path)
	})
	if err == nil {
		err = l.repairProducers()
	}
	for _, s := range l.segmentsFrom(0).segments {
		if err == nil {
			err = l.repair(ctx, s, progress)
		}
	}
	return errors.Join(err, l.Purge(opts.Now()), l.Close())
}

func repairManifest(opts Options, path string) (lost bool, err error) {
	fsys := opts.Pool.Disk()
	repaired, err := disk.CheckMirrored(fsys, path, true)
	switch {
	case repaired:
		opts.Warn(fmt.Errorf("restored a bad copy in %s from the good one", path))
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case errors.Is(err, fault.Damaged) && opts.Archived != nil:
		return false, errArchivedUnlisted(err.Error())
	case errors.Is(err, fault.Damaged):
		aside := fmt.Sprintf("%s.%d.damaged", path, opts.Now().UnixMilli())
		opts.Warn(fmt.Errorf("set the manifest aside as %s and made it again from the segments, "+
			"so records deleted from inside the first one are back: %w", aside, err))
		return true, fsys.Rename(path, aside)
	}
	return false, err
}

func (l *Log) repair(ctx context.Context, s *segment.Segment, progress func(int64)) error {
	if s.IsArchived() {
		return nil
	}
	valid, err := s.Check(ctx, segment.Checker{Progress: progress, Problem: func(error) {}})
	if err != nil {
		return err
	}
	if valid && s.ExcessBytes() == 0 {
		return s.CheckIndexes()
	}
	if s == l.segmentsFrom(0).last.segment {
		if err := l.Roll(); err != nil {
			return err
		}
	}
	rewrite, err := l.Rewrite(s.Base(), s.Summary().Next)
	if err != nil {
		return err
	}
	copyAborted(rewrite.staged, s)
	err = s.Salvage(ctx, rewrite.Append, func(cause error, path string) {
		if path == "" {
			l.opts.Warn(fmt.Errorf("left a gap: %w", cause))
		} else {
			l.opts.Warn(fmt.Errorf("set the damage aside as %s: %w", path, cause))
		}
	})
	if err == nil {
		err = l.CommitRewrites(ctx, []*Rewrite{rewrite}, l.CleanedTo())
	}
	return errors.Join(err, rewrite.Abort())
}
