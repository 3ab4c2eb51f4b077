package viewfile

import (
	"context"
	"fmt"
	"strconv"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/savestate"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/view"
)

const partDigits = 20

var partFormats = map[string]format.Format{
	".txt": format.Lines, ".kv": format.KV, ".jsonl": format.JSONL, ".long": format.Long, ".decoded": format.Decoded,
}

// partsFolder shows a partition as rotated text files, one for each segment, for
// programs that resume by inode and position.
type partsFolder struct{ folder }

// PartsFolder returns parts/.
func (all *Files) PartsFolder(at node.Base) vfs.Parts { return &partsFolder{folder{at, all}} }

func (f *partsFolder) List(ctx context.Context) ([]vfs.Entry, error) {
	offsets, err := f.Reader().PartOffsets(ctx)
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
	form, known := partFormats[name[partDigits:]]
	return int64(offset), form, known && err == nil
}

func (f *partsFolder) Lookup(ctx context.Context, name string) (vfs.Node, error) {
	first, form, ok := parsePartName(name)
	if !ok {
		return nil, node.ErrAbsent()
	}
	part, err := f.Reader().Part(ctx, first)
	if err != nil {
		return nil, err
	}
	file, err := f.files.newFile(&f.Base, name, viewName{format: form}, selection{})
	if err != nil {
		return nil, err
	}
	file.SetVersion(part.Version)
	records := view.Part{Number: f.Partition, Partition: oneSegment{f.Reader(), part.Open}, From: first, To: source.NoEnd}
	found := &partFile{Base: file.Base, view: file, spec: file.unresolved(), part: part}
	found.spec.Parts = []view.Part{records}
	if !part.Closed() {
		return growingPart{found}, nil
	}
	return found, nil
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
	node.Base
	view *viewFile
	spec view.Spec
	part source.Part
}

// Load never estimates, since a size that later fell would look like a truncation.
func (f *partFile) Load(ctx context.Context, previous vfs.Content) (vfs.Content, error) {
	if old, ok := previous.(*partContent); ok && old.file.Inode() == f.Inode() && old.shows(ctx, f.spec) {
		return old, nil
	}
	// Without a date the view would find one from the partition's status, which visits every segment.
	return &partContent{&seekable{file: f.view, spec: f.spec, stat: vfs.Stat{Modified: f.part.Modified()}}, f.part}, nil
}

func (f *partFile) Restore(ctx context.Context, record *savestate.Record) (vfs.Content, error) {
	text, err := view.Restore(ctx, f.spec, record)
	if err != nil {
		return nil, err
	}
	content := &partContent{&seekable{file: f.view, spec: f.spec}, f.part}
	content.text.Store(text)
	return content, nil
}

// growingPart is the newest part as of its lookup, whose growth can be watched.
type growingPart struct{ *partFile }

func (p growingPart) Watch(wake chan<- struct{}) vfs.Watcher { return p.WatchPartitions(wake) }
func (p growingPart) Closed() bool                           { return p.part.Closed() }

// partContent is dated by its segment's file, so that rsync finds it unchanged after a remount.
type partContent struct {
	*seekable
	part source.Part
}

func (c *partContent) Stat(ctx context.Context) (vfs.Stat, error) {
	stat, err := c.seekable.Stat(ctx)
	if err == nil && c.part.Closed() {
		// Its last records may have come between the measuring and the check.
		stat, err = c.seekable.Stat(ctx)
		stat.Final = true
	}
	stat.Modified = c.part.Modified()
	return stat, err
}

func (f *partsFolder) Deleted(name string) vfs.File {
	return &node.Generated{Base: f.Child(name, node.ReadMask, vfs.Flags{}), Render: node.Constant("")}
}

type partsWatcher struct {
	*node.Watcher
	folder *partsFolder
	known  []vfs.Entry
}

func (f *partsFolder) Watch(ctx context.Context, wake chan<- struct{}) vfs.PartsWatcher {
	w := &partsWatcher{Watcher: f.WatchPartitions(wake), folder: f}
	w.known, _ = f.List(ctx) // without it, Next takes every part for a new one
	return w
}

func (w *partsWatcher) Newest() (name string, ok bool) {
	if len(w.known) == 0 {
		return "", false
	}
	return w.known[len(w.known)-1].Name, true
}

func (w *partsWatcher) Next(ctx context.Context) (changes []vfs.Change) {
	now, err := w.folder.List(ctx)
	if err != nil {
		return nil
	}
	gone := make(map[string]uint64, len(w.known))
	for _, part := range w.known {
		gone[part.Name] = part.Inode
	}
	for _, part := range now {
		if inode, known := gone[part.Name]; !known || inode != part.Inode {
			changes = append(changes, vfs.Change{Name: part.Name, Created: true})
		}
		delete(gone, part.Name)
	}
	for _, part := range w.known {
		if _, isGone := gone[part.Name]; isGone {
			changes = append(changes, vfs.Change{Name: part.Name, Deleted: true})
		}
	}
	w.known = now
	return changes
}
