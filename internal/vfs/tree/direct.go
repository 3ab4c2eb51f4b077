package tree

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// The commands that need no mount. They return errors and report none.

const copyBytes = 1 << 20

// Cat writes the file at a path to w. A view is streamed, so it needs no size.
func (t *Tree) Cat(ctx context.Context, at string, w io.Writer) error {
	file, err := t.Open(ctx, at, vfs.OpenMode{Read: true})
	if err != nil {
		return err
	}
	return errors.Join(file.copyTo(w, make([]byte, copyBytes)), file.Close())
}

// List returns the sorted names in the folder at a path, or the name of the file there.
func (t *Tree) List(ctx context.Context, at string) ([]string, error) {
	node, err := t.Walk(ctx, at)
	if err != nil {
		return nil, err
	}
	folder, ok := node.(vfs.Folder)
	if !ok {
		content, err := node.(vfs.File).Load(ctx, nil)
		if err != nil {
			return nil, err
		}
		content.Close()
		return []string{path.Base(node.Path())}, nil
	}
	entries, err := folder.List(ctx)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name
	}
	slices.Sort(names)
	return names, err
}

// Append writes all of in to the file at a path, and makes it durable. A key's value
// is replaced. If the path ends in .receipts, those go to receipts.
func (t *Tree) Append(ctx context.Context, at string, in io.Reader, receipts io.Writer) error {
	folder, name := path.Split(path.Clean("/" + at))
	node, err := t.Walk(ctx, folder)
	keys, isKey := node.(vfs.Keys)
	if isKey {
		node, err = keys.Create(name)
	} else if err == nil {
		node, err = t.Walk(ctx, at)
	}
	if err != nil {
		return err
	}
	wantsReceipts := receipts != nil && strings.HasSuffix(name, ".receipts")
	file, err := open(ctx, node, vfs.OpenMode{Read: wantsReceipts, Write: true, Append: !isKey, Truncate: isKey, User: t.Owner.UID})
	if err != nil {
		return err
	}
	defer file.release()
	buffer := make([]byte, copyBytes)
	acknowledge := func() error {
		if file.handle.AddReceipt == nil {
			return nil
		}
		return file.copyTo(receipts, buffer)
	}
	if err = file.copyFrom(in, buffer, acknowledge); err == nil {
		// Input that broke off leaves its last line, or its value, unstored.
		err = file.handle.Writer.Finish(ctx)
	}
	return errors.Join(err, acknowledge(), node.Sync(ctx))
}

func (f *DirectFile) copyFrom(in io.Reader, buffer []byte, afterWrite func() error) error {
	for {
		n, readErr := in.Read(buffer)
		if _, err := f.Write(buffer[:n]); err != nil || errors.Is(readErr, io.EOF) {
			return err
		}
		if err := errors.Join(readErr, afterWrite(), f.ctx.Err()); err != nil {
			return err
		}
	}
}

// Walk finds the node at a path.
func (t *Tree) Walk(ctx context.Context, at string) (vfs.Node, error) {
	var node vfs.Node = t.Root()
	for name := range strings.FieldsFuncSeq(path.Clean("/"+at), func(r rune) bool { return r == '/' }) {
		folder, ok := node.(vfs.Folder)
		if !ok {
			return nil, fault.NotFound.Errorf("%s is not a folder", node.Path())
		}
		var err error
		if node, err = folder.Lookup(ctx, name); err != nil {
			return nil, err
		}
	}
	return node, nil
}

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
	found, err := t.Walk(ctx, at)
	if err != nil {
		return nil, err
	}
	return open(ctx, found, mode)
}

// streamable is a view, which can be read without being measured first.
type streamable interface {
	OpenStream(context.Context) (vfs.Reader, error)
}

func open(ctx context.Context, found vfs.Node, mode vfs.OpenMode) (f *DirectFile, err error) {
	f = &DirectFile{ctx: ctx, node: found}
	file, isFile := found.(vfs.File)
	if view, ok := found.(streamable); ok && !mode.Write {
		f.handle.Reader, err = view.OpenStream(ctx)
	} else if !isFile {
		err = fault.Invalid.Errorf("%w", syscall.EISDIR).Remedy("name a file in it, such as log or append")
	} else if f.content, err = file.Load(ctx, nil); err == nil {
		if f.handle, err = f.content.Open(ctx, mode); err != nil {
			f.content.Close()
		}
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (f *DirectFile) Read(p []byte) (int, error) {
	n, err := f.handle.Reader.Read(f.ctx, p, f.read)
	f.read += int64(n)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

// copyTo reads to the end. It hides w's ReadFrom, which would copy through a small buffer of its own.
func (f *DirectFile) copyTo(w io.Writer, buffer []byte) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{w}, f, buffer)
	return err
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
	f.release()
	return err
}

func (f *DirectFile) release() {
	f.handle.Reader.Close()
	if f.content != nil {
		f.content.Close()
	}
}
