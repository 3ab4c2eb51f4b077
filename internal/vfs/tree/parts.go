package tree

import (
	"context"
	"fmt"
	"strconv"

	"topicfs/internal/base/batch"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/view"
)

const partDigits = 20

// Parts shows a partition as rotated text files, one for each segment, for
// programs that resume by inode and position.
type Parts struct{ fixedFolder }

func (f *Parts) List(ctx context.Context) ([]vfs.Entry, error) {
	partition, err := f.topic.Partition(f.partition)
	if err != nil {
		return nil, err
	}
	offsets, err := partition.PartOffsets(ctx)
	entries := make([]vfs.Entry, len(offsets))
	for i, first := range offsets {
		entries[i].Name = fmt.Sprintf("%0*d.txt", partDigits, first)
		// A part that has just gone, or cannot be read, must not fail the listing.
		if part, err := f.Lookup(ctx, entries[i].Name); err == nil {
			entries[i].Inode = part.Inode()
		}
	}
	return entries, err
}

func parsePartName(name string) (first int64, form format.Format, ok bool) {
	if len(name) <= partDigits {
		return 0, nil, false
	}
	offset, err := strconv.ParseUint(name[:partDigits], 10, 63)
	form, known := map[string]format.Format{".txt": format.Lines, ".kv": format.KV, ".jsonl": format.JSONL, ".decoded": format.Decoded}[name[partDigits:]]
	return int64(offset), form, known && err == nil
}

func (f *Parts) Lookup(ctx context.Context, name string) (vfs.Node, error) {
	first, form, ok := parsePartName(name)
	if !ok {
		return nil, errAbsent()
	}
	partition, err := f.topic.Partition(f.partition)
	if err != nil {
		return nil, err
	}
	part, err := partition.Part(ctx, first)
	if err != nil {
		return nil, err
	}
	at := f.child(name, readMask, vfs.Flags{})
	at.inode = vfs.ChildInode(at.inode, part.Version)
	records := view.Part{Number: f.partition, Partition: oneSegment{partition, part.Open}, From: first, To: source.NoEnd}
	file := &partFile{
		viewFile: viewFile{baseNode: at},
		spec:     view.Spec{Topic: f.topic, Format: f.renderer(form), Parts: []view.Part{records}},
		part:     part,
	}
	if !part.Closed() {
		return GrowingPart{file, part.Closed}, nil
	}
	return file, nil
}

// oneSegment is a partition whose every range is the same part.
type oneSegment struct {
	source.Reader
	open func(batch.Measure) source.Range
}

func (s oneSegment) OpenRange(_ context.Context, _, _ int64, measure batch.Measure) (source.Range, error) {
	return s.open(measure), nil
}

// partFile is the segment that its name meant at the lookup.
type partFile struct {
	viewFile
	spec view.Spec
	part source.Part
}

// Load never estimates, since a size that later fell would look like a truncation.
func (f *partFile) Load(ctx context.Context, previous vfs.Content) (vfs.Content, error) {
	if old, ok := previous.(*partContent); ok && old.file.inode == f.inode && old.shows(ctx, f.spec) {
		return old, nil
	}
	// Without a date the view would find one from the partition's status, which visits every segment.
	return &partContent{&seekable{file: &f.viewFile, spec: f.spec, stat: vfs.Stat{Modified: f.part.Modified()}}, f.part}, nil
}

// partContent is dated by its segment's file, so that rsync finds it unchanged after a remount.
type partContent struct {
	*seekable
	part source.Part
}

func (c *partContent) Stat(ctx context.Context) (vfs.Stat, error) {
	stat, err := c.seekable.Stat(ctx)
	if err == nil && c.part.Closed() {
		// Another caller may have measured its last records just now.
		stat, err = c.seekable.Stat(ctx)
		stat.Final = true
	}
	stat.Modified = c.part.Modified()
	return stat, err
}
