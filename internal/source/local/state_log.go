package local

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"syscall"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
)

// The state log is compacted once it is twice the size of a snapshot, and so many bytes more.
const (
	stateSlack = 4 << 20
	// closingSlack spares short commands the reading of a long log. It also holds on a full disk.
	closingSlack = 32 << 10
	// maxBorrowed is how much of the reserve commits may use up, so that groups go on while the disk is full.
	maxBorrowed = minReserveBytes / 4
)

// stateLog is the state log on the store's disk. If it cannot be opened, the topics still work.
type stateLog struct {
	store *Store
	log   *state.Log
	lost  error // why it is not open
	// unborrowed is the log's size when the reserve was last whole.
	unborrowed atomic.Int64
}

func (l *stateLog) options() partition.Options {
	s := l.store
	mark := s.watermarks.Of([16]byte{}, 0)
	return partition.Options{
		Pool: s.pool, Now: s.now, Warn: l.report, ShortOfRoom: s.reserve.short.Load, Watermark: mark, Committed: mark.Committed,
		Dirtied: func(bool) { s.jobs.checkpoint.within(checkpointInterval) },
	}
}

func (l *stateLog) report(err error) { l.store.report(state.FolderName, err) }

// open migrates a folder of format 1.
func (l *stateLog) open() error {
	s := l.store
	version, err := readFormat(s.disk, s.dir)
	if err != nil {
		return err
	}
	if version == 1 {
		if err := s.withRoom(s.migrate); err != nil {
			return fmt.Errorf("%s cannot be brought to format %d: %w", s.dir, formatVersion, err)
		}
	} else if err := s.withRoom(l.openLog); isPermanent(err) {
		l.lost = errStateLost(err)
		l.report(l.lost)
		return nil
	} else if err != nil {
		return err
	}
	if err := l.log.WriteError(); err != nil {
		l.report(err)
		return nil
	}
	if err := l.log.Damage(); err != nil {
		l.report(fault.Damaged.Errorf("a commit was read from its second copy: %w", err).Remedy("check the disk"))
		s.jobs.compactState.within(0)
	}
	if err := s.withRoom(s.finishMigration); err != nil {
		l.report(fmt.Errorf("files of format 1 are left for the next start: %w", err))
	}
	return nil
}

func (l *stateLog) openLog() error {
	log, err := state.Open(l.store.path(state.FolderName), l.options())
	if err == nil {
		l.log = log
		l.store.archive.watch(log.Partition())
		size, _ := log.Sizes()
		l.unborrowed.Store(size)
	}
	return err
}

func errStateLost(cause error) error {
	return fault.Damaged.Errorf("the groups and transactions cannot be read: %v", cause).
		Remedy("unmount, and put %s back or run topicfs check --repair", state.FolderName)
}

// isPermanent tells damage and absence from trouble that may pass.
func isPermanent(err error) bool {
	return errors.Is(err, fault.Damaged) || errors.Is(err, fs.ErrNotExist) ||
		errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EISDIR)
}

func (l *stateLog) View(read func(*state.Tables) error) error {
	if l.lost != nil {
		return l.lost
	}
	err := l.log.View(read)
	if errors.Is(err, fs.ErrNotExist) { // which must not pass for a missing group
		return errStateLost(err)
	}
	return err
}

// ReadError returns why the log cannot be read, or nil.
func (l *stateLog) ReadError() error { return l.View(func(*state.Tables) error { return nil }) }

// Update may use the reserve. It does not empty the trash, for which it would need locks that its callers hold.
func (l *stateLog) Update(build func(*state.Tables, *state.Change) error) error {
	if l.lost != nil {
		return l.lost
	}
	s := l.store
	err := l.log.Update(build)
	if disk.IsFull(err) {
		s.noteFull()
		s.jobs.makeRoom.within(makeRoomDelay)
		err = s.reserve.lend(func() error { return l.log.Update(build) })
		_ = s.restoreReserve() // if it stays short, the next append tries again
	}
	size, snapshot := l.log.Sizes()
	slack := int64(closingSlack)
	if !s.reserve.short.Load() {
		slack = stateSlack
		l.unborrowed.Store(size)
	}
	if size > 2*snapshot+slack {
		s.jobs.compactState.within(0)
	}
	return s.explainFull(err)
}

// commit is Update for a change that can be refused without keeping anybody from freeing a full disk.
func (l *stateLog) commit(build func(*state.Tables, *state.Change) error) error {
	if err := l.store.archive.fenced(); err != nil {
		return err
	}
	hasBorrowedTooMuch := func() bool {
		size, _ := l.log.Sizes()
		return size-l.unborrowed.Load() > maxBorrowed && l.store.restoreReserve() != nil
	}
	if l.lost == nil && l.store.reserve.short.Load() && hasBorrowedTooMuch() {
		if l.compact(0); hasBorrowedTooMuch() {
			return l.store.explainFull(syscall.ENOSPC)
		}
	}
	return l.Update(build)
}

func (l *stateLog) Sync() error {
	if l.lost != nil {
		return l.lost
	}
	return l.store.explainFull(l.log.Sync())
}

func (l *stateLog) WriteError() error {
	if l.lost != nil {
		return l.lost
	}
	return l.log.WriteError()
}

// compact does nothing unless the log is damaged or has outgrown its slack, and the disk has room for a snapshot.
func (l *stateLog) compact(slack int64) {
	s := l.store
	size, snapshot := l.log.Sizes()
	if size <= 2*snapshot+slack && l.log.Damage() == nil || l.log.WriteError() != nil {
		return
	}
	ifItFits := func() error {
		if free, err := s.disk.FreeBytes(s.dir); err != nil || free < 2*snapshot+closingSlack {
			return cmp.Or[error](err, syscall.ENOSPC)
		}
		return l.log.Compact()
	}
	err := ifItFits()
	if disk.IsFull(err) {
		err = s.reserve.lend(ifItFits)
		_ = s.restoreReserve() // if it stays short, the next append tries again
	}
	if err != nil && !disk.IsFull(err) {
		l.report(err)
	}
}

// checkpoint also syncs the commits.
func (l *stateLog) checkpoint() {
	if l.WriteError() != nil {
		return // each commit says why
	}
	if err := l.store.withRoom(l.log.Checkpoint); err != nil {
		l.report(err)
	}
}

func (l *stateLog) close() error {
	if l.log == nil {
		return nil
	}
	if !l.store.readOnly {
		l.compact(closingSlack)
		l.checkpoint() // Close cannot be retried on a full disk
	}
	return l.store.explainFull(l.log.Close())
}

// viewGroups reads the offsets of one group or of all, in one topic or in all. A follower of
// format 1 reads only their files. If the writer has migrated the folder meanwhile, it reads again.
func (s *Store) viewGroups(only *topic, group string, read func(*state.Tables) error) error {
	if err := s.refresh(); err != nil {
		return err
	}
	if undos := s.format1.Load(); undos != nil {
		tables, err := s.format1Tables(*undos, only, group)
		if err := cmp.Or(s.refresh(), err); err != nil {
			return err
		}
		if s.format1.Load() != nil {
			return read(tables)
		}
	}
	return s.state.View(read)
}
