// Package segmentdir has segments/, which holds a partition's files as they lie on disk.
package segmentdir

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path"
	"sync/atomic"
	"syscall"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
)

// Folder is segments/.
type Folder struct{ node.Base }

func (f *Folder) List(ctx context.Context) ([]vfs.Entry, error) {
	infos, err := f.Reader().SegmentFiles(ctx)
	entries := make([]vfs.Entry, len(infos))
	for i, info := range infos {
		entries[i].Name = info.Name()
	}
	return entries, err
}

func (f *Folder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	return &segmentFile{f.Child(name, node.ReadMask, vfs.Flags{})}, nil
}

type segmentFile struct{ node.Base }

func (f *segmentFile) open(ctx context.Context) (*os.File, os.FileInfo, error) {
	file, err := f.Reader().OpenSegmentFile(ctx, path.Base(f.Path()))
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}

func (f *segmentFile) Load(ctx context.Context, previous vfs.Content) (vfs.Content, error) {
	file, info, err := f.open(ctx)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if old, ok := previous.(*segmentContent); ok && os.SameFile(old.identity, info) {
		return old, nil
	}
	return &segmentContent{file: f, identity: info}, nil
}

// segmentContent is one file on disk. Compaction may give its name to another.
type segmentContent struct {
	file     *segmentFile
	identity os.FileInfo
	latest   atomic.Pointer[os.FileInfo] // the last stat, for when the file has been removed or replaced
}

func (c *segmentContent) Stat(ctx context.Context) (vfs.Stat, error) {
	if file, now, err := c.file.open(ctx); err == nil {
		defer file.Close()
		if os.SameFile(c.identity, now) {
			c.latest.Store(&now)
		}
	}
	info := *cmp.Or(c.latest.Load(), &c.identity)
	return vfs.Stat{Size: info.Size(), Modified: info.ModTime()}, nil
}

func (c *segmentContent) Open(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if mode.Write {
		return vfs.Handle{}, c.file.ErrNotWritable()
	}
	file, info, err := c.file.open(ctx)
	if err != nil {
		return vfs.Handle{}, err
	}
	if !os.SameFile(c.identity, info) {
		return vfs.Handle{}, errors.Join(fault.Stale.Errorf("compaction has replaced the segment"), file.Close())
	}
	return vfs.Handle{Reader: vfs.DiskReader{File: file}}, nil
}

func (c *segmentContent) Close() {}

func (c *segmentContent) inode() uint64 { return c.identity.Sys().(*syscall.Stat_t).Ino }

// SaveTo keeps the inode on disk, which tells a successor whether the name still leads to the same file.
func (c *segmentContent) SaveTo(record *savestate.Record) {
	record.Encode(func(codec savestate.Codec) { savestate.Int(codec, new(c.inode())) })
}

func (f *segmentFile) Restore(ctx context.Context, record *savestate.Record) (vfs.Content, error) {
	saved, _ := record.Load()
	content, err := f.Load(ctx, nil)
	if err == nil && (saved == nil || uint64(saved.Int()) != content.(*segmentContent).inode()) {
		return nil, node.ErrNotSaved()
	}
	return content, err
}
