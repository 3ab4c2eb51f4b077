package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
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

// undoEnd is where a partition of the output ended, and how many records were to follow.
type undoEnd struct {
	Partition int   `json:"partition"`
	Offset    int64 `json:"offset"`
	Segment   int64 `json:"segment"`
	Size      int64 `json:"size"`
	Records   int64 `json:"records"`
}

// transaction is the group's side of partition.AppendDurably.
type transaction struct {
	store *Store
	input source.Topic
	undo  undoLog
}

func idOf(t source.Topic) string { return fmt.Sprintf("%x", t.Info().ID) }

// AppendAndCommit implements source.StoreTopic.
func (t *topic) AppendAndCommit(_ context.Context, writes []source.Write, commit source.GroupCommit) error {
	t.appending.RLock()
	defer t.appending.RUnlock()
	defer t.noteAppended(writes)
	err := t.tryAppendAndCommit(writes, commit)
	if disk.IsFull(err) {
		t.store.noteFull()
		t.store.freeRoom()
		err = t.tryAppendAndCommit(writes, commit)
	}
	return t.store.explainFull(err)
}

func (t *topic) tryAppendAndCommit(writes []source.Write, commit source.GroupCommit) error {
	t.store.held.spending.RLock()
	defer t.store.held.spending.RUnlock()
	txn := &transaction{store: t.store, input: commit.Topic, undo: undoLog{
		Input: idOf(commit.Topic), Group: commit.Group, From: commit.From, To: commit.To, Output: idOf(t),
	}}
	shares := make([]partition.Write, len(writes))
	for i, w := range writes {
		log, err := t.parts()[w.Partition].openForAppend()
		if err != nil {
			return err
		}
		shares[i] = partition.Write{Log: log, Batches: w.Batches, ExpectedEnd: w.ExpectedEnd}
		txn.undo.Ends = append(txn.undo.Ends, undoEnd{Partition: w.Partition, Records: countRecords(w.Batches.Data)})
	}
	err := partition.AppendDurably(shares, txn)
	for i := range writes {
		writes[i].FirstOffset, writes[i].Stored, writes[i].Err = shares[i].First, shares[i].Stored, err
	}
	return err
}

func countRecords(batches batch.Batch) (count int64) {
	for ; len(batches) > 0; batches = batches[batches.Size():] {
		count += batches.Span()
	}
	return count
}

func (x *transaction) path() string { return x.store.path(x.undo.Input + undoSuffix) }

func (x *transaction) Begin(ends []savestate.End) error {
	for i, end := range ends {
		noted := &x.undo.Ends[i]
		noted.Offset, noted.Segment, noted.Size = end.Offset, end.Segment, end.Size
	}
	payload, err := json.Marshal(x.undo)
	if err != nil {
		return err
	}
	return disk.WriteMirrored(x.store.disk, x.path(), payload)
}

func (x *transaction) Prepare() error { return x.moveGroup(x.undo.To) }

func (x *transaction) Commit() error {
	if err := disk.RemoveIfPresent(x.store.disk, x.path()); err != nil {
		return err
	}
	return x.store.disk.SyncDir(x.store.dir)
}

func (x *transaction) Abort() error {
	if err := x.moveGroupBack(); err != nil {
		return err
	}
	return x.Commit()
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
	back := map[int]int64{}
	for number, next := range stored {
		if to, moved := x.undo.To[number]; moved && next == to {
			back[number] = x.undo.From[number]
		}
	}
	return x.moveGroup(back)
}
