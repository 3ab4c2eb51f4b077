package savestate

import "context"

// Journal notes how far a request on one handle has got in storing records, so that after a
// crash, when the kernel sends the request again, they are stored exactly once.
//
// A data folder calls Begin, and then Commit or Abort, all under the append locks. So behind
// a write that was begun and no more, the logs hold nothing else, and nobody has read it:
// it is cut off at the next start. A cluster cannot be asked, and such a write is in doubt.
//
// It serves one goroutine at a time, and a nil one notes nothing.
type Journal struct {
	record *Record
	// Request is the kernel's number for the request, and 0 if there is nothing to settle.
	// Version is that of the saved handle that it started from. Once a later one is saved, the note is void.
	Request, Version uint64
	// Stored counts its first records, which are in the log.
	Stored int
	// InDoubt says that more of them may be.
	InDoubt bool

	ends  []End // of the last write
	begun bool
	route Encoder // each record's place in ends and its partition, where receipts are wanted
	saved bool
}

// End is where a log ended before a write.
type End struct {
	Folder string
	Offset int64
	// Segment is the active segment's base offset, and Size that of its .log file.
	Segment, Size int64
}

// NewJournal returns a handle's journal, with whatever a predecessor left in the record.
func NewJournal(record *Record) *Journal {
	if record == nil {
		return nil
	}
	j := &Journal{record: record}
	if fields, route := record.Load(); fields != nil {
		j.Request, j.Version = fields.Uint(), fields.Uint()
		j.Stored, j.InDoubt, j.begun = int(fields.Int()), fields.Bool(), fields.Bool()
		for range fields.Count() {
			j.ends = append(j.ends, End{fields.Text(), fields.Int(), fields.Int(), fields.Int()})
		}
		j.route, j.saved = route, true
	}
	return j
}

func (j *Journal) save() {
	fields := j.record.Fields()
	fields.Uint(j.Request)
	fields.Uint(j.Version)
	fields.Int(int64(j.Stored))
	fields.Bool(j.InDoubt)
	fields.Bool(j.begun)
	fields.Int(int64(len(j.ends)))
	for _, end := range j.ends {
		fields.Text(end.Folder)
		fields.Int(end.Offset)
		fields.Int(end.Segment)
		fields.Int(end.Size)
	}
	j.record.Save(j.route)
	j.saved = true
}

type journalKey struct{}

// For returns a context under which appends are noted as part of a request.
func (j *Journal) For(ctx context.Context, request, version uint64) context.Context {
	if j == nil {
		return ctx
	}
	j.Request, j.Version = request, version
	return context.WithValue(ctx, journalKey{}, j)
}

// JournalOf returns the journal that an append under ctx must keep, or nil.
func JournalOf(ctx context.Context) *Journal {
	j, _ := ctx.Value(journalKey{}).(*Journal)
	return j
}

// Route notes a record of the next write that is to get a receipt: which of Begin's logs it goes to, and that one's number.
func (j *Journal) Route(log, partition int) {
	if j != nil {
		j.route.Int(int64(log))
		j.route.Int(int64(partition))
	}
}

// Begin comes before a write's first byte. end describes each of count logs.
func (j *Journal) Begin(count int, end func(int) End) {
	if j == nil {
		return
	}
	j.ends, j.begun = j.ends[:0], true
	for i := range count {
		j.ends = append(j.ends, end(i))
	}
	j.save()
}

// MarkInDoubt takes the place of Begin where a write cannot be undone.
func (j *Journal) MarkInDoubt() {
	if j != nil {
		j.InDoubt = true
		j.save()
	}
}

// Commit says that all of the write is stored.
func (j *Journal) Commit(records int) {
	if j != nil {
		j.Stored, j.begun = j.Stored+records, false
		j.save()
	}
}

// Abort says that none of it is.
func (j *Journal) Abort() { j.Commit(0) }

// Receipts calls receipt for each stored record, in order, if they had a Route.
func (j *Journal) Receipts(receipt func(partition int, offset int64)) {
	ends := append([]End{}, j.ends...)
	for route, left := Decoder(j.route), j.Stored; len(route) > 0 && left > 0; left-- {
		if log, partition := route.Int(), route.Int(); log >= 0 && log < int64(len(ends)) {
			receipt(int(partition), ends[log].Offset)
			ends[log].Offset++
		}
	}
}

// Clear follows the saving of what the request did to its handle.
func (j *Journal) Clear() {
	if j == nil {
		return
	}
	saved := j.saved
	if *j = (Journal{record: j.record, ends: j.ends[:0]}); saved {
		j.record.Fields()
		j.record.Save()
	}
}

// Remove ends the journal with its handle.
func (j *Journal) Remove() {
	if j != nil {
		j.record.Remove()
	}
}
