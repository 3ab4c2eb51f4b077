package broker

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"topicfs/internal/base/fault"
	"topicfs/partition"
)

// root is what the tops of all of a broker's folders said at one moment.
type root struct {
	dirs       []*logDir
	partitions map[string][]int   // by topic, ascending
	holders    map[string]*logDir // by the name of a partition's folder
	problems   []error
}

// newRoot takes a partition that several folders hold from the first of them.
func newRoot(dirs []*logDir) (*root, error) {
	r := &root{dirs: dirs, partitions: map[string][]int{}, holders: map[string]*logDir{}}
	var identified *logDir
	for _, dir := range dirs {
		if dir.cluster != "" {
			identified = cmp.Or(identified, dir)
			if identified.cluster != dir.cluster {
				return nil, fault.Invalid.Errorf("%s and %s belong to different clusters", identified.path, dir.path).
					Remedy("open each on its own")
			}
		}
		r.problems = append(r.problems, dir.problems...)
		var twice []string
		for _, topic := range slices.Sorted(maps.Keys(dir.partitions)) {
			for _, number := range dir.partitions[topic] {
				if folder := partition.FolderName(topic, number); r.holders[folder] == nil {
					r.holders[folder], r.partitions[topic] = dir, append(r.partitions[topic], number)
				} else if folder != metadataFolder {
					twice = append(twice, folder)
				}
			}
		}
		if twice != nil {
			problem := fault.Exists.Errorf("these in %s are passed over, since an earlier folder has them too: %s",
				dir.path, firstFew(twice))
			r.problems = append(r.problems, problem.Remedy("put the folder with the best copies first"))
		}
	}
	for _, numbers := range r.partitions {
		slices.Sort(numbers)
	}
	return r, nil
}

// pathOf places a partition's folder that is absent in the first of the folders.
func (r *root) pathOf(folder string) string {
	return filepath.Join(cmp.Or(r.holders[folder], r.dirs[0]).path, folder)
}

func (r *root) checkpoints(folder string) partition.BrokerCheckpoints {
	return cmp.Or(r.holders[folder], r.dirs[0]).checkpoints(folder)
}

// highWatermark is -1 where the broker has checkpointed none.
func (r *root) highWatermark(folder string) int64 {
	if dir := r.holders[folder]; dir != nil {
		if offset, known := dir.highWatermarks[folder]; known {
			return offset
		}
	}
	return -1
}

// node is the broker's id, or "".
func (r *root) node() (id string) {
	for _, dir := range r.dirs {
		id = cmp.Or(id, dir.node)
	}
	return id
}

// isAmong reports whether one of these brokers wrote the folders.
func (r *root) isAmong(brokers []int32) bool {
	return slices.ContainsFunc(r.dirs, func(dir *logDir) bool {
		id, err := strconv.ParseInt(dir.node, 10, 32)
		return err == nil && slices.Contains(brokers, int32(id))
	})
}
