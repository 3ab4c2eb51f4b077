package tree

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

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
	return errors.Join(drain(ctx, file.handle.Reader, w, make([]byte, copyBytes)), file.Close())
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
	if keys, ok := node.(*Keys); ok {
		node, err = keys.Create(name)
	} else if err == nil {
		node, err = t.Walk(ctx, at)
	}
	if err != nil {
		return err
	}
	file, _ := node.(*appendFile)
	mode := vfs.OpenMode{Write: true, Truncate: true, User: t.owner.UID, Read: file != nil && file.receipts && receipts != nil}
	return use(ctx, node, mode, func(h vfs.Handle) error {
		acknowledge := func(buffer []byte) error {
			if !mode.Read {
				return nil
			}
			return drain(ctx, h.Reader, receipts, buffer)
		}
		buffer := make([]byte, copyBytes)
		err := feed(ctx, h.Writer, in, buffer, acknowledge)
		if err == nil {
			// Input that broke off leaves its last line, or its value, unstored.
			err = h.Writer.Finish(ctx)
		}
		return errors.Join(err, acknowledge(buffer), node.Sync(ctx))
	})
}

func feed(ctx context.Context, w vfs.Writer, in io.Reader, buffer []byte, afterWrite func(buffer []byte) error) error {
	for position := int64(0); ; {
		n, readErr := in.Read(buffer)
		if _, err := w.WriteAt(ctx, buffer[:n], position); err != nil {
			return err
		}
		position += int64(n)
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if err := errors.Join(readErr, afterWrite(buffer), ctx.Err()); err != nil {
			return err
		}
	}
}

func drain(ctx context.Context, r vfs.Reader, w io.Writer, buffer []byte) error {
	for position := int64(0); ; {
		n, err := r.Read(ctx, buffer, position)
		if n == 0 {
			return err
		}
		if _, err := w.Write(buffer[:n]); err != nil {
			return err
		}
		position += int64(n)
	}
}

// use opens a node for the length of a call.
func use(ctx context.Context, node vfs.Node, mode vfs.OpenMode, call func(vfs.Handle) error) error {
	content, handle, err := openNode(ctx, node, mode)
	if err != nil {
		return err
	}
	defer content.Close()
	defer handle.Reader.Close()
	return call(handle)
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
