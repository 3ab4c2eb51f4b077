package tree

import (
	"slices"
	"strings"

	"topicfs/internal/base/fault"
)

// errNoSuchName is for a name that is not in a topic's folder or a partition's. It has a
// remedy only for a near miss, so that the probes of shells and editors go unreported.
func (f *topicFolder) errNoSuchName(name string) error {
	absent, topic := fault.NotFound.Errorf("there is no such name here"), f.topic.Info()
	stem, _, _ := strings.Cut(name, ".")
	switch {
	case isProbe(name):
	case name == "keys" && !topic.Settings.Compact:
		return fault.NotFound.Errorf("only a compacted topic has keys/").Remedy("write cleanup.policy=compact to %s/config", topic.Name)
	case name == "keys" || name == "config":
		return fault.NotFound.Errorf("a partition has no %s of its own", name).Remedy("use %s/%s", topic.Name, name)
	case (name == "parts" || name == "segments") && !f.tree.traits.SegmentFiles:
		return fault.NotFound.Errorf("a cluster's segments are not on this machine").Remedy("read log or offset/")
	case name == "parts" || name == "segments":
		return fault.NotFound.Errorf("only a partition has %s/", name).Remedy("use %s/0/%s", topic.Name, name)
	case stem == "append":
		return absent.Remedy("use append[.at-OFFSET][.kv|.jsonl|.raw][.receipts], with the suffixes in that order")
	case stem == "log" || stem == "follow":
		return absent.Remedy("use log[.kv|.jsonl|.decoded][.follow] or follow[.kv|.jsonl|.decoded], with the suffixes in that order")
	case stem == "status":
		return absent.Remedy("use status or status.jsonl")
	case name == "offsets":
		return absent.Remedy("records by offset are in offset/, and a group's offsets in groups/NAME/offsets")
	case stem == "pending" || name == "commit" || name == "group":
		return absent.Remedy("make a group with mkdir %s/groups/NAME, and use its pending and commit", topic.Name)
	case name == "key":
		return absent.Remedy("use %s/keys", topic.Name)
	}
	return errAbsent()
}

// isProbe reports whether a name is one that shells, editors and file managers look for by
// themselves: a dot file, a backup, a lock, or a sign of a Git repository.
func isProbe(name string) bool {
	endsIn := func(suffix string) bool { return strings.HasSuffix(name, suffix) }
	return strings.HasPrefix(name, ".") && !strings.HasPrefix(name, "..") || name == "HEAD" ||
		slices.ContainsFunc([]string{"~", "#", ",v", ".swp", ".swx", ".bak", ".tmp", ".lock"}, endsIn)
}
