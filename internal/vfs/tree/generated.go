package tree

import (
	"bytes"
	"context"
	"errors"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// generated is a small file that is made anew for each lookup. With a sink it also takes lines.
type generated struct {
	baseNode
	render func(context.Context) ([]byte, error)
	sink   newSink
}

func (g *generated) Load(ctx context.Context, previous vfs.Content) (vfs.Content, error) {
	text, err := g.render(ctx)
	if errors.Is(err, fault.Denied) { // like any file that may not be read, it can still be listed
		return &generatedContent{file: g, refusal: err, made: g.Created()}, nil
	} else if err != nil {
		return nil, err
	}
	if old, ok := previous.(*generatedContent); ok && old.refusal == nil && bytes.Equal(old.text, text) {
		return old, nil
	}
	return &generatedContent{file: g, text: text, made: g.tree.opts.Now()}, nil
}

type generatedContent struct {
	file    *generated
	text    []byte
	made    time.Time
	refusal error // in place of the text
}

func (s *generatedContent) Stat(context.Context) (vfs.Stat, error) {
	return vfs.Stat{Size: int64(len(s.text)), Modified: s.made}, nil
}

func (s *generatedContent) Open(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if !mode.Write {
		if s.refusal != nil {
			return vfs.Handle{}, s.refusal
		}
		return vfs.Handle{Reader: fixedBytes(s.text)}, nil
	}
	if s.file.sink == nil {
		return vfs.Handle{}, s.file.errNotWritable()
	}
	writer, err := s.file.openControl(ctx, mode, s.file.sink)
	return vfs.Handle{Reader: fixedBytes(s.text), Writer: writer}, err
}

func (s *generatedContent) Close() {}

// fixedBytes reads bytes that never change.
type fixedBytes []byte

func (b fixedBytes) Read(_ context.Context, p []byte, position int64) (int, error) {
	return copy(p, b[min(position, int64(len(b))):]), nil
}

func (b fixedBytes) Fill(ctx context.Context, p []byte, position int64) (int, error) {
	return b.Read(ctx, p, position)
}

func (b fixedBytes) Close() {}

func (b *baseNode) errNotWritable() error {
	if err := b.tree.checkWritable(); err != nil {
		return err
	}
	return fault.Denied.Errorf("this file can only be read").Remedy("records are added through append, and never changed")
}
