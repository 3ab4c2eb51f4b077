package vfs

import "topicfs/internal/base/savestate"

// SaveContent follows each open of a content. If the path alone would not give the same bytes again,
// the content keeps in the record what a successor needs. After the last close it is called with nil.
func SaveContent(content Content, record *savestate.Record) {
	if s, ok := content.(interface{ SaveTo(*savestate.Record) }); ok {
		s.SaveTo(record)
	}
}

// handleSaver is a Reader or a Writer that has something to save.
type handleSaver interface {
	Save(*savestate.Record, *savestate.Encoder)
}

// Save adds what a handle holds to the record's fields, and saves it. It follows the open and
// each change through the Writer, a Draft or receipts. A stream keeps its own place: see SavePlaceTo.
func (h Handle) Save(record *savestate.Record, fields *savestate.Encoder) {
	if w, ok := h.Writer.(handleSaver); ok {
		w.Save(record, fields)
	} else if r, ok := h.Reader.(handleSaver); ok {
		r.Save(record, fields)
	} else {
		record.Save()
	}
}

// SavePlaceTo has a stream keep in a record, from now on, what it has read and where it goes on.
func (h Handle) SavePlaceTo(record *savestate.Record) {
	if r, ok := h.Reader.(interface{ SavePlaceTo(*savestate.Record) }); ok {
		r.SavePlaceTo(record)
	}
}

// receipts is the Reader of append.receipts.
type receipts interface {
	AddReceipt(partition int, offset int64)
}

// HasReceipts reports whether a read of the handle takes away what it returns.
func (h Handle) HasReceipts() bool {
	_, ok := h.Reader.(receipts)
	return ok
}

// AddReceipt is for a record that an earlier process has stored through the handle.
func (h Handle) AddReceipt(partition int, offset int64) {
	if r, ok := h.Reader.(receipts); ok {
		r.AddReceipt(partition, offset)
	}
}

// SavedHandle is what an earlier process saved of a Handle.
type SavedHandle struct {
	Mode   OpenMode
	Fields *savestate.Decoder
	Data   []byte
	Place  *savestate.Record
	// Restored is called once the handle is there, which may be only in its first read.
	Restored func(Handle)
}
