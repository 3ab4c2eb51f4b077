package tree

import (
	"context"
	"slices"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/view"
)

// restorer is a File whose open Content is not found by Load.
type restorer interface {
	restore(context.Context, *savestate.Record) (vfs.Content, error)
}

// RestoreContent returns the content that a file had open in an earlier process.
func RestoreContent(ctx context.Context, file vfs.File, record *savestate.Record) (vfs.Content, error) {
	if remoteView(file) != nil {
		return newLazyContent(file, record), nil
	}
	if r, ok := file.(restorer); ok {
		return r.restore(ctx, record)
	}
	return file.Load(ctx, nil)
}

func errNotSaved() error {
	return fault.Stale.Errorf("the file was replaced, and the server that still had it was too").Remedy("open the file again")
}

func (s *seekable) SaveTo(record *savestate.Record) {
	if text := s.text.Load(); text != nil {
		text.SaveTo(record)
	}
}

// restore finds no record for a view that is only being streamed.
func (v *viewFile) restore(ctx context.Context, record *savestate.Record) (vfs.Content, error) {
	if fields, _ := record.Load(); fields == nil || v.follow {
		return v.Load(ctx, nil)
	}
	text, err := view.Restore(ctx, view.Spec{Topic: v.topic, Format: v.format}, record)
	if err != nil {
		return nil, err
	}
	content, err := v.newContent(ctx, text.Spec())
	if err != nil {
		text.Close()
		return nil, err
	}
	content.(interface{ setText(*view.File) }).setText(text)
	return content, nil
}

func (s *seekable) setText(text *view.File) { s.text.Store(text) }

func (f *partFile) restore(ctx context.Context, record *savestate.Record) (vfs.Content, error) {
	text, err := view.Restore(ctx, f.spec, record)
	if err != nil {
		return nil, err
	}
	content := &partContent{&seekable{file: &f.viewFile, spec: f.spec}, f.part}
	content.setText(text)
	return content, nil
}

// restore leaves the value to each descriptor, and so works for a key that has been removed.
func (f *keyFile) restore(context.Context, *savestate.Record) (vfs.Content, error) {
	return &keyContent{file: f}, nil
}

func (s *generatedContent) SaveTo(record *savestate.Record) {
	if record != nil {
		record.Fields().Int(s.made.UnixNano())
		record.Save(s.text)
	}
}

func (g *generated) restore(_ context.Context, record *savestate.Record) (vfs.Content, error) {
	fields, text := record.Load()
	if fields == nil {
		return nil, errNotSaved()
	}
	return &generatedContent{file: g, text: text, made: time.Unix(0, fields.Int())}, nil
}

func (c *segmentContent) diskInode() uint64 { return c.identity.Sys().(*syscall.Stat_t).Ino }

func (c *segmentContent) SaveTo(record *savestate.Record) {
	if record != nil {
		record.Fields().Uint(c.diskInode())
		record.Save()
	}
}

func (f *segmentFile) restore(ctx context.Context, record *savestate.Record) (vfs.Content, error) {
	content, err := f.Load(ctx, nil)
	if fields, _ := record.Load(); err == nil && (fields == nil || fields.Uint() != content.(*segmentContent).diskInode()) {
		return nil, errNotSaved()
	}
	return content, err
}

func (c *errorsContent) SaveTo(record *savestate.Record) {
	if record != nil {
		record.Fields().Int(c.origin)
		record.Save([]byte(c.head))
	}
}

func (f *errorsFile) restore(_ context.Context, record *savestate.Record) (vfs.Content, error) {
	fields, head := record.Load()
	if fields == nil {
		return nil, errNotSaved()
	}
	return &errorsContent{file: f, origin: fields.Int(), head: string(head)}, nil
}

// KeepIn puts a predecessor's lines before those that the log has, and keeps all in the state from now on.
func (l *ErrorLog) KeepIn(state *savestate.State) {
	l.lines.keepIn(state.Record(savestate.Errors, 0))
	l.notices.keepIn(state.Record(savestate.Notices, 0))
	l.users.keepIn(state)
}

func (r *recentLines) keepIn(record *savestate.Record) {
	r.mu.Lock()
	own, changed := r.lines, r.changed
	r.lines, r.start, r.end, r.record = nil, 0, 0, record
	if fields, text := record.Load(); fields != nil {
		r.start, r.changed = fields.Int(), time.Unix(0, fields.Int())
		r.lines, r.savedFrom, r.end = slices.Collect(strings.Lines(string(text))), r.start, r.start+int64(len(text))
	}
	r.mu.Unlock()
	for _, line := range own {
		r.add(line, changed)
	}
}

// saveLine follows the adding of a line, and needs mu.
func (r *recentLines) saveLine(line string) {
	if r.record == nil {
		return
	}
	fields := r.record.Fields()
	fields.Int(r.start)
	fields.Int(r.changed.UnixNano())
	pieces := make([][]byte, len(r.lines))
	for i, line := range r.lines {
		pieces[i] = unsafe.Slice(unsafe.StringData(line), len(line))
	}
	r.record.Extend(int(r.start-r.savedFrom), int(r.end-r.start)-len(line), pieces...)
	r.savedFrom = r.start
}
