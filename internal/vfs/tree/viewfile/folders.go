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

// offsetFolder holds a partition's views by offset, or a whole topic's last records.
type offsetFolder struct{ folder }

// OffsetFolder returns offset/.
func (all *Files) OffsetFolder(at node.Base) vfs.Folder { return &offsetFolder{folder{at, all}} }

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
	if parsed := parseViewName(name); parsed.stem == "ranges" {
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

// TimeFolder returns time/.
func (all *Files) TimeFolder(at node.Base) vfs.Folder { return &timeFolder{folder{at, all}} }

func (f *timeFolder) List(context.Context) ([]vfs.Entry, error) { return node.Files("15m"), nil }

func (f *timeFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	return f.namedView(name, func(stem string) (selection, error) { return parseTimes(stem, f.Env.Now()) })
}

func (f *folder) namedView(name string, parse func(stem string) (selection, error)) (vfs.Node, error) {
	if node.IsProbe(name) {
		return nil, node.ErrAbsent()
	}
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
