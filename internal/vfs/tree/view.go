package tree

import (
	"context"
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/view"
)

// offsetFolder holds a partition's views by offset.
type offsetFolder struct{ fixedFolder }

// List gives an example that takes no fetch to describe.
func (f *offsetFolder) List(context.Context) ([]Entry, error) { return files("0-"), nil }

func (f *offsetFolder) Lookup(_ context.Context, name string) (Node, error) {
	return f.namedView(name, parseOffsets)
}

// timeFolder holds views by timestamp.
type timeFolder struct{ fixedFolder }

func (f *timeFolder) List(context.Context) ([]Entry, error) { return files("15m"), nil }

func (f *timeFolder) Lookup(_ context.Context, name string) (Node, error) {
	return f.namedView(name, func(stem string) (selection, error) { return parseTimes(stem, f.tree.opts.Now()) })
}

func (b *baseNode) namedView(name string, parse func(stem string) (selection, error)) (Node, error) {
	// Shells and file managers probe every folder for dot files.
	if strings.HasPrefix(name, ".") && !strings.HasPrefix(name, "..") {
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

func (b *baseNode) viewFile(name string, parsed viewName, records selection) (Node, error) {
	switch {
	case parsed.format == format.Raw && !records.single:
		return nil, fault.NotFound.Errorf(".raw has nothing to part records, so it reads only one").
			Remedy("read offset/N.raw in a partition, or use .jsonl")
	case parsed.follow && records.to != nil:
		return nil, fault.NotFound.Errorf("a view with an end cannot be followed").Remedy("leave out the end, or .follow")
	}
	return &viewFile{baseNode: b.child(name, readMask, Flags{}), records: records, format: parsed.format, follow: parsed.follow}, nil
}

// reusable is the content of any view that has a size.
type reusable interface {
	shows(context.Context, view.Spec) bool
}

func (v *viewFile) Load(ctx context.Context, previous Content) (Content, error) {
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
