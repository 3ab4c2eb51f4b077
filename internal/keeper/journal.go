package keeper

import (
	"fmt"
	"slices"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/savestate"
	"topicfs/partition"
)

// Journal notes how far a request on one handle has got in storing records, so that after a
// crash, when the kernel sends the request again, they are stored exactly once.
//
// To a data folder it is a partition.CommitHook, so a write that was begun and not committed is
// cut off at the next start. A cluster cannot be cut back, and there such a write is in doubt.
//
// It serves one goroutine at a time.
type Journal struct {
	record *savestate.Record
	// Request is the kernel's number for the request, and 0 if there is nothing to settle.
	// Version is that of the saved handle that it started from. Once a later one is saved, the note is void.
	Request, Version uint64
	// Stored counts its first records, which are in the log.
	Stored int
	// InDoubt says that more of them may be.
	InDoubt bool

	ends  []partition.End // of the last write
	begun bool
	route savestate.Encoder // each record's place in ends and its partition, where receipts are wanted
	saved bool
}

// NewJournal returns a handle's journal, with whatever a predecessor left in the record. Without a record it returns nil.
func NewJournal(record *savestate.Record) *Journal {
	if record == nil {
		return nil
	}
	j := &Journal{record: record}
	j.route, j.saved = record.Decode(j.fields)
	return j
}

func (j *Journal) fields(c savestate.Codec) {
	savestate.Int(c, &j.Request)
	savestate.Int(c, &j.Version)
	savestate.Int(c, &j.Stored)
	c.Bool(&j.InDoubt)
	c.Bool(&j.begun)
	for i := range savestate.Len(c, &j.ends) {
		c.Text(&j.ends[i].Folder)
		savestate.Int(c, &j.ends[i].Offset)
		savestate.Int(c, &j.ends[i].Segment)
		savestate.Int(c, &j.ends[i].Size)
	}
}

func (j *Journal) save() {
	j.record.Encode(j.fields, j.route)
	j.saved = true
}

// Start says which request the appends from now on belong to.
func (j *Journal) Start(request, version uint64) {
	j.Request, j.Version = request, version
}

// Route implements source.Journal.
func (j *Journal) Route(write, partition int) {
	j.route.Int(int64(write))
	j.route.Int(int64(partition))
}

// NoteEnd implements partition.CommitHook.
func (j *Journal) NoteEnd(write int, end partition.End) {
	j.ends = append(j.ends[:write], end)
}

// Begin comes before a write's first byte.
func (j *Journal) Begin() {
	j.begun = true
	j.save()
}

// MarkInDoubt takes the place of Begin where a write cannot be undone.
func (j *Journal) MarkInDoubt() {
	j.InDoubt = true
	j.save()
}

// Commit says that all of the write is stored, or with 0 that none of it is.
func (j *Journal) Commit(records int) {
	j.Stored, j.begun = j.Stored+records, false
	j.save()
}

// Receipts calls receipt for each stored record, in order, if they had a Route.
func (j *Journal) Receipts(receipt func(partition int, offset int64)) {
	ends := slices.Clone(j.ends)
	for route, left := savestate.Decoder(j.route), j.Stored; len(route) > 0 && left > 0; left-- {
		if log, partition := route.Int(), route.Int(); log >= 0 && log < int64(len(ends)) {
			receipt(int(partition), ends[log].Offset)
			ends[log].Offset++
		}
	}
}

// Clear follows the saving of what the request did to its handle.
func (j *Journal) Clear() {
	saved := j.saved
	*j = Journal{record: j.record, ends: j.ends[:0]}
	if saved {
		j.record.Fields()
		j.record.Save()
	}
}

// rollback cuts off the writes that a predecessor had begun and not committed. The keeper has
// held the data folder's lock all along, so nobody else can have appended behind them.
func rollback(state *savestate.State, fsys disk.FS) error {
	for record := range state.Peek(savestate.Append) {
		j := NewJournal(record)
		if !j.begun {
			continue
		}
		for _, end := range j.ends {
			if err := partition.Truncate(fsys, end); err != nil {
				return fmt.Errorf("cannot undo a write that was under way: %w", err)
			}
		}
		j.begun, j.route = false, nil // the write will be made anew
		j.save()
	}
	return nil
}
