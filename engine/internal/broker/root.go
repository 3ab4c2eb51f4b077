package broker

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/partition"
	"topicfs/segment"
)

// maxPartitions keeps a stray folder such as "backup-20261225" from making a topic of millions.
const maxPartitions = 100_000

// root is what the top of a broker's folder said at one moment.
type root struct {
	listed        disk.Listed
	partitions    map[string][]int // by topic, ascending
	starts        map[string]int64 // by folder name
	flushed       map[string]int64
	unclean       bool
	checkpointErr error // a checkpoint that could not be read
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

func isInternal(topic string) bool {
	return slices.Contains([]string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata", "__remote_log_metadata"}, topic)
}

func readRoot(dir string) (*root, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	r := &root{partitions: map[string][]int{}}
	for _, entry := range entries {
		// Folders that end in -delete, -future or -stray have no number last.
		topic, number, ok := partition.ParseFolderName(entry.Name())
		if ok && number < maxPartitions && (entry.IsDir() || entry.Type() == fs.ModeSymlink) {
			r.partitions[topic] = append(r.partitions[topic], number)
		}
	}
	for _, numbers := range r.partitions {
		slices.Sort(numbers)
	}
	var startsErr, flushedErr error
	r.starts, startsErr = readCheckpoint(filepath.Join(dir, "log-start-offset-checkpoint"))
	r.flushed, flushedErr = readCheckpoint(filepath.Join(dir, "recovery-point-offset-checkpoint"))
	r.checkpointErr = errors.Join(startsErr, flushedErr)
	_, err = os.Stat(filepath.Join(dir, ".kafka_cleanshutdown"))
	r.unclean = err != nil
	return r, nil
}

func (r *root) checkpoints(folder string) partition.BrokerCheckpoints {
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
