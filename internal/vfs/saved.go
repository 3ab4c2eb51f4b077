package vfs

import (
	"context"

	"topicfs/internal/base/savestate"
)

// SaveContent follows each open of a content. If the path alone would not give the same bytes again,
// the content keeps in the record what a successor needs. After the last close it is called with nil.
func SaveContent(content Content, record *savestate.Record) {
	if s, ok := content.(interface{ SaveTo(*savestate.Record) }); ok {
		s.SaveTo(record)
	}
}

// RestoreContent returns the content that a file had open in an earlier process.
func RestoreContent(ctx context.Context, file File, record *savestate.Record) (Content, error) {
	if file.Flags().Remote {
		return newLazyContent(file, record), nil
	}
	return restoreNow(ctx, file, record)
}

func restoreNow(ctx context.Context, file File, record *savestate.Record) (Content, error) {
	type restorer interface {
		Restore(context.Context, *savestate.Record) (Content, error)
	}
	if r, ok := file.(restorer); ok {
		return r.Restore(ctx, record)
	}
	return file.Load(ctx, nil)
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

// SavedHandle is what an earlier process saved of a Handle.
type SavedHandle struct {
	Mode   OpenMode
	Fields *savestate.Decoder
	Data   []byte
	Place  *savestate.Record
	// Restored is called once the handle is there, which may be only in its first read.
	Restored func()
}

// RestoreHandle opens a restored content again, as it was open in an earlier process.
func RestoreHandle(ctx context.Context, content Content, saved SavedHandle) (h Handle, err error) {
	type reopener interface {
		Reopen(context.Context, SavedHandle) (Handle, error)
	}
	switch content := content.(type) {
	case *lazyContent:
		return newLazyHandle(content, saved), nil
	case reopener:
		h, err = content.Reopen(ctx, saved)
	default:
		h, err = content.Open(ctx, saved.Mode)
	}
	if err != nil {
		return Handle{}, err
	}
	if w, ok := h.Writer.(interface{ Restore(SavedHandle) }); ok {
		w.Restore(saved)
	}
	saved.Restored()
	return h, nil
}
