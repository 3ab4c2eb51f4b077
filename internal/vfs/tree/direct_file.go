package tree

import (
	"context"
	"errors"
	"io"
	"syscall"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// DirectFile is a file that is open without a mount. It serves one goroutine.
type DirectFile struct {
	ctx           context.Context
	node          vfs.Node
	content       vfs.Content // nil for a view
	handle        vfs.Handle
	read, written int64
}

// Open opens the file at a path for as long as ctx lasts. A view is streamed, so it needs no size.
func (t *Tree) Open(ctx context.Context, at string, mode vfs.OpenMode) (*DirectFile, error) {
	node, err := t.Walk(ctx, at)
	if err != nil {
		return nil, err
	}
	if log, ok := node.(Log); ok {
		node = log.viewFile
	}
	f := &DirectFile{ctx: ctx, node: node}
	if view, ok := node.(*viewFile); ok && !mode.Write {
		stream, err := view.openStream(ctx)
		if err != nil {
			return nil, err
		}
		f.handle.Reader = &streamReader{stream: stream, follow: view.follow}
		return f, nil
	}
	if f.content, f.handle, err = openNode(ctx, node, mode); err != nil {
		return nil, err
	}
	return f, nil
}

func openNode(ctx context.Context, node vfs.Node, mode vfs.OpenMode) (vfs.Content, vfs.Handle, error) {
	file, ok := node.(vfs.File)
	if !ok {
		return nil, vfs.Handle{}, fault.Invalid.Errorf("%w", syscall.EISDIR).Remedy("name a file in it, such as log or append")
	}
	content, err := file.Load(ctx, nil)
	if err != nil {
		return nil, vfs.Handle{}, err
	}
	handle, err := content.Open(ctx, mode)
	if err != nil {
		content.Close()
		return nil, vfs.Handle{}, err
	}
	return content, handle, nil
}

func (f *DirectFile) Read(p []byte) (int, error) {
	n, err := f.handle.Reader.Read(f.ctx, p, f.read)
	f.read += int64(n)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

// Write needs a file that was opened to write.
func (f *DirectFile) Write(p []byte) (int, error) {
	n, err := f.handle.Writer.WriteAt(f.ctx, p, f.written)
	f.written += int64(n)
	return n, err
}

// Sync does what fsync does. It needs a file that was opened to write.
func (f *DirectFile) Sync() error {
	return errors.Join(f.handle.Writer.Sync(f.ctx), f.node.Sync(f.ctx))
}

// Close stores a last line that has no newline.
func (f *DirectFile) Close() (err error) {
	if f.handle.Writer != nil {
		err = f.handle.Writer.Finish(f.ctx)
	}
	f.handle.Reader.Close()
	if f.content != nil {
		f.content.Close()
	}
	return err
}
