package node

import (
	"bytes"
	"context"
	"errors"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
)

// Generated is a small file that is made anew for each lookup. With a Sink it also takes lines.
type Generated struct {
	Base
	Render func(context.Context) ([]byte, error)
	Sink   NewSink // may be nil
}

// Constant renders a text that never changes.
func Constant(text string) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) { return []byte(text), nil }
}

func (g *Generated) Load(ctx context.Context, previous vfs.Content) (vfs.Content, error) {
	text, err := g.Render(ctx)
	if errors.Is(err, fault.Denied) { // like any file that may not be read, it can still be listed
		return &generatedContent{file: g, refusal: err, made: g.Created().UnixNano()}, nil
	} else if err != nil {
		return nil, err
	}
	if old, ok := previous.(*generatedContent); ok && old.refusal == nil && bytes.Equal(old.text, text) {
		return old, nil
	}
	return &generatedContent{file: g, text: text, made: g.Env.Now().UnixNano()}, nil
}

type generatedContent struct {
	file    *Generated
	text    []byte
	made    int64 // in Unix nanoseconds
	refusal error // in place of the text
}

func (s *generatedContent) Stat(context.Context) (vfs.Stat, error) {
	return vfs.Stat{Size: int64(len(s.text)), Modified: time.Unix(0, s.made)}, nil
}

func (s *generatedContent) Open(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	switch {
	case !mode.Write:
		return vfs.Handle{Reader: FixedBytes(s.text)}, s.refusal
	case s.file.Sink == nil:
		return vfs.Handle{}, s.file.ErrNotWritable()
	}
	return s.file.openControl(ctx, mode, s.file.Sink, s.text)
}

func (s *generatedContent) Close()         {}
func (s *generatedContent) Footprint() int { return len(s.text) }

func (s *generatedContent) fields(c savestate.Codec)        { savestate.Int(c, &s.made) }
func (s *generatedContent) SaveTo(record *savestate.Record) { record.Encode(s.fields, s.text) }

func (g *Generated) Restore(_ context.Context, record *savestate.Record) (vfs.Content, error) {
	s := &generatedContent{file: g}
	var found bool
	if s.text, found = record.Decode(s.fields); !found {
		return nil, ErrNotSaved()
	}
	return s, nil
}

// FixedBytes reads bytes that never change.
type FixedBytes []byte

func (b FixedBytes) Read(_ context.Context, p []byte, position int64) (int, error) {
	return copy(p, b[min(position, int64(len(b))):]), nil
}

func (b FixedBytes) Fill(ctx context.Context, p []byte, position int64) (int, error) {
	return b.Read(ctx, p, position)
}

func (b FixedBytes) Close() {}
