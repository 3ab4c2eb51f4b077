package tree

import (
	"context"
	"slices"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
	"topicfs/internal/vfs/view"
)

// RestoreHandle opens a restored content again, as it was open in an earlier process.
func RestoreHandle(ctx context.Context, content vfs.Content, saved vfs.SavedHandle) (vfs.Handle, error) {
	if lazy, ok := content.(*lazyContent); ok {
		return newLazyHandle(lazy, saved), nil
	}
	h, err := reopen(ctx, content, saved)
	if err == nil {
		saved.Restored(h)
	}
	return h, err
}

func reopen(ctx context.Context, content vfs.Content, saved vfs.SavedHandle) (vfs.Handle, error) {
	if c, ok := content.(*keyContent); ok {
		return c.restoreDraft(saved)
	}
	if v, ok := content.(streamable); ok {
		if fields, text := saved.Place.Load(); fields != nil {
			return restoreStream(ctx, v, saved, fields, text)
		}
	}
	h, err := content.Open(ctx, saved.Mode)
	if err != nil {
		return h, err
	}
	switch reader := h.Reader.(type) {
	case *cursor:
		reader.size, reader.resumed = saved.Fields.Int(), true
	case *streamReader: // it had been seekable, and no longer fits the cache
		reader.Close()
		return vfs.Handle{}, errNotSaved()
	}
	if w, ok := h.Writer.(appender); ok {
		w.restore(saved)
	}
	return h, nil
}

// save keeps unread receipts before the pending bytes, so that a write changes both in one step.
func (a appender) Save(record *savestate.Record, fields *savestate.Encoder) {
	state := a.State()
	var unread []byte
	from, kept := 0, state.Unchanged
	if r, ok := a.Writer.(*receipts); ok {
		r.mu.Lock()
		defer r.mu.Unlock()
		if unread, from, kept = r.unread, r.savedRead, r.savedUnread; kept == len(unread) {
			kept += state.Unchanged
		}
		r.savedRead, r.savedUnread = 0, len(unread)
	}
	fields.Int(int64(len(unread)))
	fields.Int(state.Lines)
	fields.Bool(state.Cut)
	fields.Bool(state.Skipping)
	fields.Error(state.Failure)
	fields.Int(state.NextOffset)
	fields.Int(int64(state.SkippedSize))
	fields.Error(state.SkippedCause)
	fields.Bytes(state.Rest)
	fields.Bool(state.RestEndsLine)
	fields.Error(state.Unheard)
	fields.Int(int64(state.Offers))
	fields.Int(int64(len(state.Refused)))
	for _, line := range state.Refused {
		fields.Uint(uint64(line))
	}
	record.Extend(from, kept, unread, state.Pending)
}

func (a appender) restore(saved vfs.SavedHandle) {
	d := saved.Fields
	unread := min(max(d.Int(), 0), int64(len(saved.Data)))
	state := ingest.State{Pending: saved.Data[unread:], Lines: d.Int(), Cut: d.Bool(), Skipping: d.Bool()}
	state.Failure, state.NextOffset = d.Error(), d.Int()
	state.SkippedSize, state.SkippedCause = int(d.Int()), d.Error()
	state.Rest, state.RestEndsLine, state.Unheard, state.Offers = slices.Clone(d.Bytes()), d.Bool(), d.Error(), int(d.Int())
	for range d.Count() {
		state.Refused = append(state.Refused, ingest.Fingerprint(d.Uint()))
	}
	a.Resume(state)
	if r, ok := a.Writer.(*receipts); ok {
		r.unread = saved.Data[:unread:unread]
	}
}

func (d *draft) Save(record *savestate.Record, fields *savestate.Encoder) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fields.Bool(d.writer != nil)
	fields.Text(d.key)
	fields.Int(int64(d.kept))
	fields.Bool(d.changed)
	fields.Bool(d.written)
	fields.Bool(d.yields)
	fields.Int(d.opened.millis)
	fields.Uint(d.opened.hash)
	fields.Error(d.err)
	stat, _ := d.content.Stat(context.Background()) // it is in memory
	fields.Int(stat.Modified.UnixNano())
	record.Extend(0, d.saved, d.value)
	d.saved = len(d.value)
}

func (c *keyContent) restoreDraft(saved vfs.SavedHandle) (vfs.Handle, error) {
	fields := saved.Fields
	writes := fields.Bool()
	d := &draft{
		content: c, appends: saved.Mode.Append, value: saved.Data, account: c.account(saved.Mode.User, writes),
		key: fields.Text(), kept: int(fields.Int()), changed: fields.Bool(), written: fields.Bool(), yields: fields.Bool(),
		opened: version{fields.Int(), fields.Uint()}, err: fields.Error(),
	}
	d.account.Force(len(d.value)) // it was allowed once, perhaps before others took their shares
	c.describe(d, time.Unix(0, fields.Int()))
	if !writes {
		return vfs.Handle{Reader: d}, nil
	}
	d.writer = c.file.topic.Keys().NewWriter(saved.Mode.Journal)
	if d.changed && d.err == nil {
		_ = d.holdRoom() // it had the room once, and may yet find some at its close
	}
	c.file.tree.drafts.add(d)
	return vfs.Handle{Reader: d, Writer: d}, nil
}

func (d *draft) Skip([]byte, int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changed, d.kept = false, len(d.value)
	return 0
}

func (d *draft) DiscardWrite(p []byte) []byte {
	d.Skip(nil, 1)
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(p) > 0 {
		d.err = ingest.ErrAbandoned()
	}
	return slices.Clone(d.value)
}

// streamable is a content that may be read through a view.Stream.
type streamable interface {
	streamSpec() view.Spec
	streamHandle(*view.Stream, vfs.OpenMode) vfs.Handle
}

func (b *blocking) streamSpec() view.Spec {
	return view.Spec{Topic: b.file.topic, Format: b.file.format}
}

func (b *blocking) streamHandle(stream *view.Stream, mode vfs.OpenMode) vfs.Handle {
	return followerHandle(stream, mode)
}

func (s *estimated) streamSpec() view.Spec {
	return view.Spec{Topic: s.file.topic, Format: s.file.format}
}

func (s *estimated) streamHandle(stream *view.Stream, _ vfs.OpenMode) vfs.Handle {
	s.tooLarge.Store(true)
	s.sampledExpansion.CompareAndSwap(0, maxExpansion)
	return s.frontToBackHandle(stream, fault.Unseekable)
}

// save follows a read that gave out text. If its reply is lost in a crash, the kernel asks for
// the same position again, so the record keeps that text with all else that has been rendered.
func (r *streamReader) save(text []byte) {
	if r.record == nil {
		return
	}
	end := r.next + int64(len(r.awaited)+r.stream.Unread())
	if end == r.savedTo {
		return // this text came from what is saved already
	}
	if len(r.awaited) > 0 {
		text = slices.Concat(text, r.awaited)
	}
	r.savedTo = end
	fields := r.record.Fields()
	fields.Int(end)
	r.stream.Save(r.record, fields, text)
}

func restoreStream(ctx context.Context, content streamable, saved vfs.SavedHandle, fields *savestate.Decoder, text []byte) (vfs.Handle, error) {
	end := fields.Int()
	stream, err := view.RestoreStream(ctx, content.streamSpec(), fields)
	if err != nil {
		return vfs.Handle{}, err
	}
	h := content.streamHandle(stream, saved.Mode)
	r := h.Reader.(*streamReader)
	r.last, r.next, r.record, r.savedTo = text, end, saved.Place, end
	return h, nil
}

func (c *cursor) Save(record *savestate.Record, fields *savestate.Encoder) {
	fields.Int(c.size)
	record.Save()
}

func (r *streamReader) SavePlaceTo(record *savestate.Record) {
	r.record, r.savedTo = record, -1
	r.save(nil)
}
