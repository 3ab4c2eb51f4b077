package viewfile

import (
	"context"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
)

// folder is a folder of views.
type folder struct {
	node.Base
	files *Files
}

// Folder returns offset/, time/ or history/, or nil for any other name.
func (all *Files) Folder(at node.Base, name string) vfs.Folder {
	switch name {
	case "offset":
		return &offsetFolder{folder{at, all}}
	case "time":
		return &timeFolder{folder{at, all}}
	case "history":
		return &historyFolder{folder{at, all}}
	}
	return nil
}

// offsetFolder holds a partition's views by offset, or a whole topic's last records.
type offsetFolder struct{ folder }

// List gives one example of a name, chosen so that ls -l need fetch nothing from a cluster.
func (f *offsetFolder) List(context.Context) ([]vfs.Entry, error) {
	if f.Partition == engine.AllPartitions {
		return nil, nil
	}
	return node.Files("0-"), nil
}

func (f *offsetFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	if f.Partition != engine.AllPartitions {
		return f.namedView(name, parseOffsets)
	}
	if parsed := parseViewName(name); parsed.stem == "ranges" && f.Merged() == nil {
		return f.newRangesFile(name, parsed)
	}
	return f.namedView(name, func(stem string) (selection, error) {
		if digits, last := strings.CutPrefix(stem, "-"); last {
			if count, ok := node.ParseCount(digits); ok {
				return selection{from: atEnd, last: count}, nil
			}
		}
		return selection{}, fault.NotFound.Errorf("each partition has its own offsets").
			Remedy("name one, as in %s/offset/0, or use -10 for the topic's last ten", f.PartitionPath(0))
	})
}

// timeFolder holds views by timestamp.
type timeFolder struct{ folder }

func (f *timeFolder) List(context.Context) ([]vfs.Entry, error) { return node.Files("15m"), nil }

func (f *timeFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	return f.namedView(name, func(stem string) (selection, error) { return parseTimes(stem, f.Env.Now()) })
}

// historyFolder holds a view for each key. It lists none, since that would take reading every record.
type historyFolder struct{ folder }

func (f *historyFolder) List(context.Context) ([]vfs.Entry, error) { return nil, nil }

// Lookup takes a name such as a.lock for a key, though programs also look for those by themselves.
func (f *historyFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	if strings.HasPrefix(name, ".") {
		return nil, node.ErrAbsent()
	}
	return f.view(name, func(stem string) (selection, error) {
		key, err := node.UnescapeName(stem, fault.NotFound)
		return selection{from: atOffset(0), key: key}, err
	})
}

func (f *folder) namedView(name string, parse func(stem string) (selection, error)) (vfs.Node, error) {
	if node.IsProbe(name) {
		return nil, node.ErrAbsent()
	}
	return f.view(name, parse)
}

func (f *folder) view(name string, parse func(stem string) (selection, error)) (vfs.Node, error) {
	if err := f.CheckAlive(); err != nil {
		return nil, err
	}
	parsed := parseViewName(name)
	records, err := parse(parsed.stem)
	if err != nil {
		return nil, err
	}
	return f.files.newFile(&f.Base, name, parsed, records)
}
