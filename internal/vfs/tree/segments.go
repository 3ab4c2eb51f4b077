package tree

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"

	"topicfs/internal/base/fault"
)

// segmentsFolder holds a partition's files as they lie on disk.
type segmentsFolder struct{ fixedFolder }

func (f *segmentsFolder) List(ctx context.Context) ([]Entry, error) {
	partition, err := f.topic.Partition(f.partition)
	if err != nil {
		return nil, err
	}
	infos, err := partition.SegmentFiles(ctx)
	entries := make([]Entry, len(infos))
	for i, info := range infos {
		entries[i].Name = info.Name()
	}
	return entries, err
}

func (f *segmentsFolder) Lookup(_ context.Context, name string) (Node, error) {
	return &segmentFile{baseNode: f.child(name, readMask, Flags{}), name: name}, nil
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

func (f *segmentFile) Load(ctx context.Context, previous Content) (Content, error) {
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

func (c *segmentContent) Stat(ctx context.Context) (Stat, error) {
	if file, now, err := c.file.open(ctx); err == nil {
		defer file.Close()
		if os.SameFile(c.identity, now) {
			c.latest.Store(&now)
		}
	}
	info := *cmp.Or(c.latest.Load(), &c.identity)
	return Stat{Size: info.Size(), Modified: info.ModTime()}, nil
}

func (c *segmentContent) Open(ctx context.Context, mode OpenMode) (Handle, error) {
	if mode.Write {
		return Handle{}, c.file.errNotWritable()
	}
	file, info, err := c.file.open(ctx)
	if err != nil {
		return Handle{}, err
	}
	if !os.SameFile(c.identity, info) {
		return Handle{}, errors.Join(fault.Stale.Errorf("compaction has replaced the segment"), file.Close())
	}
	return Handle{Reader: DiskReader{file}}, nil
}

func (c *segmentContent) Close() {}

// DiskReader reads a real file, which the kernel could as well read for itself.
type DiskReader struct{ File *os.File }

func (r DiskReader) Read(_ context.Context, p []byte, position int64) (int, error) {
	n, err := r.File.ReadAt(p, position)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

func (r DiskReader) Fill(ctx context.Context, p []byte, position int64) (int, error) {
	return r.Read(ctx, p, position)
}

func (r DiskReader) Close() { _ = r.File.Close() }
