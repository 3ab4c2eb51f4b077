package local

import (
	"context"
	"errors"
	"fmt"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/partition"
)

// undoSuffix follows the id of the topic whose group a transaction moves.
const undoSuffix = ".undo"

// undoLog is all that it takes to undo a transaction. Its file is made before the first
// change, and removing it is the commit. It is JSON in a mirrored file.
type undoLog struct {
	Input  string        `json:"input"` // a topic's id
	Group  string        `json:"group"`
	From   map[int]int64 `json:"from"`
	To     map[int]int64 `json:"to"`
	Output string        `json:"output"` // a topic's id
	Ends   []undoEnd     `json:"ends"`
}

// undoEnd is where a partition of the output ended.
type undoEnd struct {
	Partition int   `json:"partition"`
	Offset    int64 `json:"offset"`
	Segment   int64 `json:"segment"`
	Size      int64 `json:"size"`
}

// transaction is the partition.CommitHook that moves a group together with an append.
type transaction struct {
	store *Store
	input source.Topic
	undo  undoLog
}

func idOf(t source.Topic) string { return fmt.Sprintf("%x", t.Info().ID) }

func (t *topic) newTransaction(writes []source.Write, commit *source.GroupCommit) *transaction {
	undo := undoLog{Input: idOf(commit.Topic), Group: commit.Group, From: commit.From, To: commit.To, Output: idOf(t)}
	for _, w := range writes {
		undo.Ends = append(undo.Ends, undoEnd{Partition: w.Partition})
	}
	return &transaction{store: t.store, input: commit.Topic, undo: undo}
}

func (x *transaction) path() string { return x.store.path(x.undo.Input + undoSuffix) }

func (x *transaction) NoteEnd(write int, end partition.End) {
	noted := &x.undo.Ends[write]
	noted.Offset, noted.Segment, noted.Size = end.Offset, end.Segment, end.Size
}

func (x *transaction) Begin() error { return writeJSON(x.store.disk, x.path(), x.undo) }

func (x *transaction) Commit(int) error {
	if err := x.moveGroup(x.undo.To); err != nil {
		return err
	}
	if err := x.removeUndoLog(); err != nil {
		return fmt.Errorf("%w: %w", partition.ErrInDoubt, err)
	}
	return nil
}

func (x *transaction) removeUndoLog() error {
	if err := disk.RemoveIfPresent(x.store.disk, x.path()); err != nil {
		return err
	}
	return x.store.disk.SyncDir(x.store.dir)
}

func (x *transaction) Abort() error {
	if err := x.moveGroupBack(); err != nil {
		return err
	}
	return x.removeUndoLog()
}

func (x *transaction) moveGroup(offsets map[int]int64) error {
	ctx := context.Background()
	if err := x.input.SetGroupOffsets(ctx, x.undo.Group, offsets); err != nil {
		return err
	}
	return x.input.SyncGroup(ctx, x.undo.Group)
}

// moveGroupBack passes over a group that is gone, and partitions that the transaction has not moved.
func (x *transaction) moveGroupBack() error {
	if x.input == nil {
		return nil
	}
	stored, err := x.input.GroupOffsets(context.Background(), x.undo.Group)
	if errors.Is(err, fault.NotFound) || errors.Is(err, fault.Stale) || errors.Is(err, fault.Damaged) {
		return nil
	} else if err != nil {
		return err
	}
	return x.moveGroup(x.undo.movedFrom(stored))
}

// movedFrom returns the earlier offset of each partition in which the group stands where the transaction put it.
func (u *undoLog) movedFrom(stored []int64) map[int]int64 {
	back := map[int]int64{}
	for number, next := range stored {
		if to, moved := u.To[number]; moved && next == to {
			back[number] = u.From[number]
		}
	}
	return back
}

// undoTransactions rolls back those that a crash cut short. It runs before any log is opened.
func (s *Store) undoTransactions() error {
	err := s.eachFile(undoSuffix, func(_, path string) error {
		return s.withRoom(func() error { return s.undoTransaction(path) })
	})
	if err != nil {
		return fmt.Errorf("cannot undo a transaction that a crash cut short: %w", err)
	}
	return nil
}

func (s *Store) undoTransaction(path string) error {
	txn := &transaction{store: s}
	if err := readJSON(s.disk, path, &txn.undo); errors.Is(err, fault.Damaged) {
		s.report(path, fault.Damaged.Errorf("it cannot be read, so the output of one batch may be stored twice").Remedy("remove it"))
		return nil
	} else if err != nil {
		return err
	}
	for _, t := range s.allTopics() {
		if idOf(t) == txn.undo.Input {
			txn.input = t
		}
		if idOf(t) != txn.undo.Output {
			continue
		}
		for _, end := range txn.undo.Ends {
			if end.Partition < 0 || end.Partition >= len(t.parts()) {
				continue
			}
			to := partition.End{Folder: t.parts()[end.Partition].dir, Offset: end.Offset, Segment: end.Segment, Size: end.Size}
			if err := partition.Truncate(s.disk, to); err != nil {
				return err
			}
		}
	}
	return txn.Abort()
}
