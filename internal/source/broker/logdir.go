package broker

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

// logDir is what the top of one of a broker's folders said at one moment.
type logDir struct {
	path                            string
	listed                          disk.Listed
	cluster, node                   string           // from meta.properties
	partitions                      map[string][]int // by topic
	starts, flushed, highWatermarks map[string]int64 // by folder name
	unclean                         bool
	problems                        []error // checkpoints that could not be read
}

// Recognize reports whether dir is a broker's folder or holds partition folders of one.
func Recognize(dir string) bool {
	if _, err := os.Stat(filepath.Join(dir, "meta.properties")); err == nil {
		return true
	}
	entries, _ := os.ReadDir(dir) // what cannot be listed is not recognised
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		_, _, named := partition.ParseFolderName(entry.Name())
		return named && HoldsSegments(filepath.Join(dir, entry.Name()))
	})
}

// HoldsSegments reports whether dir is a partition's folder.
func HoldsSegments(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		name, ok := segment.ParseName(strings.TrimSuffix(entry.Name(), ".swap"))
		return ok && name.Log
	})
}

// readLogDir returns last, which may be nil, unless the folder may have changed since.
func readLogDir(dir string, last *logDir) (*logDir, error) {
	info, err := os.Stat(dir)
	if err != nil || last != nil && last.listed.Covers(info.ModTime()) {
		return last, err
	}
	r := &logDir{path: dir, partitions: map[string][]int{}}
	if last != nil {
		r.listed = last.listed
	}
	r.listed = r.listed.Next(info.ModTime())
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		// Folders that end in -delete, -future or -stray have no number last.
		// The limit keeps a stray folder such as "backup-20261225" from making a topic of millions.
		topic, number, ok := partition.ParseFolderName(entry.Name())
		if ok && number < settings.MaxPartitions && (entry.IsDir() || entry.Type() == fs.ModeSymlink) {
			r.partitions[topic] = append(r.partitions[topic], number)
		}
	}
	checkpoint := func(name string) map[string]int64 {
		offsets, err := readCheckpoint(filepath.Join(dir, name))
		if err != nil {
			r.problems = append(r.problems, err)
		}
		return offsets
	}
	r.starts = checkpoint("log-start-offset-checkpoint")
	r.flushed = checkpoint("recovery-point-offset-checkpoint")
	r.highWatermarks = checkpoint("replication-offset-checkpoint")
	identity, _ := os.ReadFile(filepath.Join(dir, "meta.properties")) // a copy of some partitions has none
	r.cluster = valueAfter(identity, "cluster.id=")
	r.node = cmp.Or(valueAfter(identity, "node.id="), valueAfter(identity, "broker.id="))
	_, err = os.Stat(filepath.Join(dir, ".kafka_cleanshutdown"))
	r.unclean = err != nil
	return r, nil
}

// valueAfter returns the rest of the line that starts with prefix, in a file that a broker wrote.
func valueAfter(content []byte, prefix string) string {
	for line := range strings.Lines(string(content)) {
		if value, found := strings.CutPrefix(line, prefix); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (r *logDir) checkpoints(folder string) partition.BrokerCheckpoints {
	return partition.BrokerCheckpoints{Start: r.starts[folder], Flushed: r.flushed[folder], Unclean: r.unclean}
}

// readCheckpoint reads a version, a count and that many of "topic partition offset".
func readCheckpoint(path string) (map[string]int64, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	words := strings.Fields(string(content))
	if err != nil || len(words) == 0 {
		return nil, err
	}
	malformed := fault.Damaged.Errorf("%s is not a checkpoint file, and is ignored", path)
	if len(words)%3 != 2 || words[0] != "0" || words[1] != strconv.Itoa(len(words)/3) {
		return nil, malformed
	}
	offsets := map[string]int64{}
	for entry := range slices.Chunk(words[2:], 3) {
		if offsets[entry[0]+"-"+entry[1]], err = strconv.ParseInt(entry[2], 10, 64); err != nil {
			return nil, malformed
		}
	}
	return offsets, nil
}
