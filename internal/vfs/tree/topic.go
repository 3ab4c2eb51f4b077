package tree

import (
	"context"
	"strconv"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/appendfile"
	"topicfs/internal/vfs/tree/groupdir"
	"topicfs/internal/vfs/tree/keydir"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/tree/segmentdir"
	"topicfs/internal/vfs/tree/topicfile"
)

// topicFolder is a topic or one of its partitions. They differ only in which
// partitions they cover, and in a few names.
type topicFolder struct {
	node.Base
	tree *Tree
}

func (f *topicFolder) whole() bool { return f.Partition == engine.AllPartitions }

func (f *topicFolder) List(context.Context) ([]vfs.Entry, error) {
	if err := f.CheckAlive(); err != nil {
		return nil, err
	}
	entries := node.Files("append", "append.jsonl", "append.kv", "append.raw", "ctl", "log", "status")
	// history/ is left out. Any name in it is a key, so it would match a pattern for partitions, such as */log.
	subfolders := []string{"groups", "time"}
	if f.whole() {
		info := f.Topic().Info()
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
		if f.Env.Traits.SegmentFiles {
			subfolders = append(subfolders, "parts", "segments")
		}
	}
	return append(entries, node.Folders(subfolders...)...), nil
}

func (f *topicFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	if err := f.CheckAlive(); err != nil {
		return nil, err
	}
	if folder := f.subfolder(name); folder != nil {
		return folder, nil
	}
	switch {
	case name == "ctl":
		return topicfile.Ctl(&f.Base), nil
	case name == "config" && f.whole():
		return topicfile.Config(&f.Base), nil
	case name == "status" || name == "status.jsonl":
		return topicfile.Status(&f.Base, name), nil
	}
	if file := f.tree.appends.Lookup(&f.Base, name); file != nil {
		return file, nil
	}
	if file, err := f.tree.views.Lookup(&f.Base, name); file != nil || err != nil {
		return file, err
	}
	return nil, f.errNoSuchName(name)
}

func (f *topicFolder) subfolder(name string) vfs.Folder {
	at := f.Child(name, node.FolderMask, vfs.Flags{Cacheable: true})
	if views := f.tree.views.Folder(at, name); views != nil {
		return views
	}
	switch {
	case name == "groups":
		return groupdir.OfTopic(at, f.tree.views, &f.tree.appends, &f.tree.workers)
	case name == "segments" && !f.whole() && f.Env.Traits.SegmentFiles:
		return &segmentdir.Folder{Base: at}
	case name == "parts" && !f.whole() && f.Env.Traits.SegmentFiles:
		return f.tree.views.PartsFolder(at)
	case name == "keys" && f.whole():
		if keys := keydir.Folder(&f.Base, &f.tree.drafts); keys.Exists() {
			return keys
		}
	}
	if number, ok := partitionNumber(name); ok && f.whole() {
		if info := f.Topic().Info(); number < info.Partitions && !info.Absent[number] {
			at.Partition = number
			return &topicFolder{at, f.tree}
		}
	}
	return nil
}

// Mkdir adds the next partition.
func (f *topicFolder) Mkdir(ctx context.Context, name string, _ engine.Access) error {
	number, ok := partitionNumber(name)
	count := f.Topic().Info().Partitions
	switch {
	case name == "keys" && f.whole():
		return fault.NotPermitted.Errorf("only a compacted topic has keys/").
			Remedy("write cleanup.policy=compact to %s/config", f.Path())
	case !ok || !f.whole():
		return node.ErrFixed("made")
	case number < count:
		return fault.Exists.Errorf("the partition is there already")
	case number > count:
		return fault.Invalid.Errorf("the next partition is %d", count).
			Remedy("make them in order, or write partitions=%d to %s/config", number+1, f.Path())
	}
	return f.Topic().Grow(ctx, count+1)
}

// partitionNumber accepts one spelling only, so that a partition has one folder.
func partitionNumber(name string) (int, bool) {
	number, err := strconv.ParseUint(name, 10, 31)
	return int(number), err == nil && (name[0] != '0' || name == "0")
}

// errNoSuchName is for a name that is not in a topic's folder or a partition's. It has a
// remedy only for a near miss, so that the probes of shells and editors go unreported.
func (f *topicFolder) errNoSuchName(name string) error {
	absent, topic := fault.NotFound.Errorf("there is no such name here"), f.Topic().Info()
	stem, _, _ := strings.Cut(name, ".")
	switch {
	case node.IsProbe(name), strings.HasSuffix(name, appendfile.StagedSuffix):
	case name == "keys" && !topic.Settings.Compact:
		return fault.NotFound.Errorf("only a compacted topic has keys/").Remedy("write cleanup.policy=compact to %s/config", topic.Name)
	case name == "keys" || name == "config":
		return fault.NotFound.Errorf("a partition has no %s of its own", name).Remedy("use %s/%s", topic.Name, name)
	case (name == "parts" || name == "segments") && !f.Env.Traits.SegmentFiles:
		return fault.NotFound.Errorf("a cluster's segments are not on this machine").Remedy("read log or offset/")
	case name == "parts" || name == "segments":
		return fault.NotFound.Errorf("only a partition has %s/", name).Remedy("use %s/0/%s", topic.Name, name)
	case stem == "append":
		return absent.Remedy("use append[.at-OFFSET][.kv|.jsonl|.raw][.receipts], with the suffixes in that order")
	case stem == "log" || stem == "follow":
		return absent.Remedy("use log[.FORMAT][.follow] or follow[.FORMAT], where FORMAT is kv, jsonl, long or decoded, with the suffixes in that order")
	case stem == "status":
		return absent.Remedy("use status or status.jsonl")
	case name == "offsets":
		return absent.Remedy("records by offset are in offset/, and a group's offsets in groups/NAME/offsets")
	case stem == "pending" || name == "commit" || name == "group":
		return absent.Remedy("make a group with mkdir %s/groups/NAME, and use its pending and commit", topic.Name)
	case name == "key":
		return absent.Remedy("use %s/keys", topic.Name)
	}
	return node.ErrAbsent()
}
