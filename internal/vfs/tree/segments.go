package tree

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync/atomic"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// segmentsFolder holds a partition's files as they lie on disk.
type segmentsFolder struct{ fixedFolder }

func (f *segmentsFolder) List(ctx context.Context) ([]vfs.Entry, error) {
	partition, err := f.topic.Partition(f.partition)
	if err != nil {
		return nil, err
	}
	infos, err := partition.SegmentFiles(ctx)
	entries := make([]vfs.Entry, len(infos))
	for i, info := range infos {
		entries[i].Name = info.Name()
	}
	return entries, err
}

func (f *segmentsFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	return &segmentFile{baseNode: f.child(name, readMask, vfs.Flags{}), name: name}, nil
}

type segmentFile struct {
	baseNode
	name string
}

func (f *segmentFile) open(ctx context.Context) (*os.File, os.FileInfo, error) {
	partition, err := f.topic.Partition(f.partition)
	if err != nil {
		return nil, nil, err
	}
	file, err := partition.OpenSegmentFile(ctx, f.name)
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
		return vfs.Handle{}, c.file.errNotWritable()
	}
	file, info, err := c.file.open(ctx)
	if err != nil {
		return vfs.Handle{}, err
	}
	if !os.SameFile(c.identity, info) {
		return vfs.Handle{}, errors.Join(fault.Stale.Errorf("compaction has replaced the segment"), file.Close())
	}
	return vfs.Handle{Reader: vfs.DiskReader{file}}, nil
}

func (c *segmentContent) Close() {}
