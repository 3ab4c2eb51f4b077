package tree

import (
	"context"
	"strconv"
	"strings"
	"time"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// topicFolder is a topic or one of its partitions. They differ only in which
// partitions they cover, and in a few names.
type topicFolder struct{ fixedFolder }

func (f *topicFolder) whole() bool { return f.partition == engine.AllPartitions }

// Modified is asked again after each write in the topic, a commit too, so it does not visit the partitions itself.
func (f *topicFolder) Modified() time.Time {
	if !f.whole() {
		return f.baseNode.Modified()
	}
	if at := f.topic.LastAppend(); at.After(f.Created()) {
		return at
	}
	return f.Created()
}

func (f *topicFolder) List(context.Context) ([]vfs.Entry, error) {
	if err := f.checkAlive(); err != nil {
		return nil, err
	}
	entries := files("append", "append.jsonl", "append.kv", "append.raw", "ctl", "log", "status")
	subfolders := []string{"groups", "time"}
	if f.whole() {
		info := f.topic.Info()
		entries = append(entries, vfs.Entry{Name: "config"})
		if info.Settings.Compact || info.UnknownSettings {
			subfolders = append(subfolders, "keys")
		}
		for number := range info.Partitions {
			if !info.Absent[number] {
				subfolders = append(subfolders, strconv.Itoa(number))
			}
		}
	} else {
		subfolders = append(subfolders, "offset")
		if f.tree.traits.SegmentFiles {
			subfolders = append(subfolders, "parts", "segments")
		}
	}
	return append(entries, folders(subfolders...)...), nil
}

func (f *topicFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	if err := f.checkAlive(); err != nil {
		return nil, err
	}
	if folder := f.subfolder(name); folder != nil {
		return folder, nil
	}
	switch {
	case strings.HasSuffix(name, stagedSuffix):
		return f.stagedFile(name)
	case strings.HasPrefix(name, "append"):
		return f.appendFile(name)
	case name == "ctl":
		file := f.controlFile(name, f.newCtl)
		file.rights, file.flags.Slow = ctlRights, true
		return file, nil
	case name == "config" && f.whole():
		file := &generated{baseNode: f.child(name, readWriteMask, vfs.Flags{}), render: f.renderConfig, sink: f.newConfig}
		file.rights = configRights
		return file, nil
	case name == "status" || name == "status.jsonl":
		return &generated{baseNode: f.child(name, readMask, vfs.Flags{}), render: tabulate(name, f.status)}, nil
	}
	parsed := parseViewName(name)
	switch {
	case parsed.stem == "log":
		return f.logFile(name, parsed)
	case parsed.stem == "follow" && !parsed.follow:
		parsed.follow = true
		return f.viewFile(name, parsed, selection{from: atEnd})
	}
	return nil, f.errNoSuchName(name)
}

func (f *topicFolder) subfolder(name string) vfs.Folder {
	at := fixedFolder{f.child(name, folderMask, vfs.Flags{Cacheable: true})}
	switch {
	case name == "time":
		return &timeFolder{at}
	case name == "groups":
		return &groupsFolder{at.baseNode}
	case name == "offset":
		return &offsetFolder{at}
	case !f.whole() && name == "segments" && f.tree.traits.SegmentFiles:
		return &segmentsFolder{at}
	case !f.whole() && name == "parts" && f.tree.traits.SegmentFiles:
		return &Parts{at}
	case f.whole() && name == "keys" && f.hasKeys():
		at.flags.Cacheable = false // a change of cleanup.policy can remove it
		at.inKeys = true
		return &Keys{at}
	}
	if number, ok := partitionNumber(name); ok && f.whole() {
		if info := f.topic.Info(); number < info.Partitions && !info.Absent[number] {
			at.partition = number
			return &topicFolder{at}
		}
	}
	return nil
}

// Mkdir adds the next partition.
func (f *topicFolder) Mkdir(ctx context.Context, name string, _ engine.Access) error {
	number, ok := partitionNumber(name)
	count := f.topic.Info().Partitions
	switch {
	case name == "keys" && f.whole():
		return fault.NotPermitted.Errorf("only a compacted topic has keys/").
			Remedy("write cleanup.policy=compact to %s/config", f.path)
	case !ok || !f.whole():
		return errFixed("made")
	case number < count:
		return fault.Exists.Errorf("the partition is there already")
	case number > count:
		return fault.Invalid.Errorf("the next partition is %d", count).
			Remedy("make them in order, or write partitions=%d to %s/config", number+1, f.path)
	}
	return f.topic.Grow(ctx, count+1)
}

// partitionNumber accepts one spelling only, so that a partition has one folder.
func partitionNumber(name string) (int, bool) {
	number, err := strconv.ParseUint(name, 10, 31)
	return int(number), err == nil && (name[0] != '0' || name == "0")
}

func (b *baseNode) checkAlive() error {
	if info := b.topic.Info(); info.Deleted {
		return fault.TopicDeleted(info.Name)
	}
	return nil
}

func (b *baseNode) partitionPath(number int) string {
	return vfs.Join(b.topic.Info().Name, strconv.Itoa(number))
}
