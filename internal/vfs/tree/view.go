package tree

import (
	"context"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/view"
)

// offsetFolder holds a partition's views by offset, or a whole topic's last records.
type offsetFolder struct{ fixedFolder }

// List gives an example that takes no fetch to describe.
func (f *offsetFolder) List(context.Context) ([]vfs.Entry, error) {
	if f.partition == engine.AllPartitions {
		return nil, nil
	}
	return files("0-"), nil
}

func (f *offsetFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	if f.partition != engine.AllPartitions {
		return f.namedView(name, parseOffsets)
	}
	return f.namedView(name, func(stem string) (selection, error) {
		if digits, last := strings.CutPrefix(stem, "-"); last {
			if count, ok := parseCount(digits); ok {
				return selection{from: atEnd, last: count}, nil
			}
		}
		return selection{}, fault.NotFound.Errorf("each partition has its own offsets").
			Remedy("name one, as in %s/offset/0, or use -10 for the topic's last ten", f.partitionPath(0))
	})
}

// timeFolder holds views by timestamp.
type timeFolder struct{ fixedFolder }

func (f *timeFolder) List(context.Context) ([]vfs.Entry, error) { return files("15m"), nil }

func (f *timeFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	return f.namedView(name, func(stem string) (selection, error) { return parseTimes(stem, f.tree.opts.Now()) })
}

func (b *baseNode) namedView(name string, parse func(stem string) (selection, error)) (vfs.Node, error) {
	if isProbe(name) {
		return nil, errAbsent()
	}
	if err := b.checkAlive(); err != nil {
		return nil, err
	}
	parsed := parseViewName(name)
	records, err := parse(parsed.stem)
	if err != nil {
		return nil, err
	}
	return b.viewFile(name, parsed, records)
}

// viewFile is some records in a format.
type viewFile struct {
	baseNode
	records selection
	format  format.Format
	follow  bool
}

func (b *baseNode) viewFile(name string, parsed viewName, records selection) (vfs.Node, error) {
	switch {
	case parsed.format == format.Raw && !records.single:
		return nil, fault.NotFound.Errorf(".raw has nothing to part records, so it reads only one").
			Remedy("read offset/N.raw in a partition, or use .jsonl")
	case parsed.follow && records.to != nil:
		return nil, fault.NotFound.Errorf("a view with an end cannot be followed").Remedy("leave out the end, or .follow")
	}
	return &viewFile{baseNode: b.child(name, readMask, vfs.Flags{}), records: records, format: b.renderer(parsed.format), follow: parsed.follow}, nil
}

// reusable is the content of any view that has a size.
type reusable interface {
	shows(context.Context, view.Spec) bool
}

func (v *viewFile) Load(ctx context.Context, previous vfs.Content) (vfs.Content, error) {
	if v.follow {
		if previous != nil {
			return previous, nil
		}
		return &blocking{v}, nil
	}
	spec, err := v.resolve(ctx, v.records, v.format)
	if err != nil {
		return nil, err
	}
	if old, ok := previous.(reusable); ok && old.shows(ctx, spec) {
		return previous, nil
	}
	return v.newContent(ctx, spec)
}
