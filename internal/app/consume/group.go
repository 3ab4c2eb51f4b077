package consume

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"syscall"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/progress"
)

// group is a group's folder, under a topic or under one of its partitions.
type group struct {
	files files
	name  string
	scope string // the topic's or the partition's folder
	topic string // the topic's folder
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fault.NotFound)
}

func openGroup(from files, dir string) (group, error) {
	resolved, err := from.resolve(dir)
	if isAbsent(err) {
		remedy := "make one with mkdir MNT/TOPIC/groups/NAME"
		if from != (mounted{}) {
			remedy = "make one with topicfs append --create SOURCE TOPIC/groups/NAME"
		}
		return group{}, fault.NotFound.Errorf("there is no group %s", dir).Remedy("%s", remedy)
	} else if err != nil {
		return group{}, err
	}
	scope := path.Dir(path.Dir(resolved))
	g := group{files: from, name: path.Base(resolved), scope: scope}
	if _, err := from.identify(g.file("commit")); err != nil || g.file("") != resolved {
		return group{}, fault.Invalid.Errorf("%s is not a group's folder", dir).
			Remedy("name MNT/TOPIC/groups/NAME, or the same under a partition")
	}
	g.topic, err = topicOf(from, scope)
	return g, err
}

// topicOf takes the folder of a topic or of a partition. Only a topic has a config.
func topicOf(from files, dir string) (string, error) {
	_, err := from.identify(path.Join(dir, "config"))
	if isAbsent(err) {
		return path.Dir(dir), nil
	}
	return dir, err
}

func (g group) file(name string) string { return path.Join(g.scope, "groups", g.name, name) }

func (g group) partitionDir(partition int) string { return path.Join(g.topic, strconv.Itoa(partition)) }

func (g group) lock(partition int, wait bool) (*os.File, error) {
	return g.files.lock(path.Join(g.partitionDir(partition), "groups", g.name), wait)
}

// readOffsets adds the offsets that the group has not committed under a topic's or a partition's
// folder, and those before them that have been deleted. It also notes what
// has been done and attempted among them, and counts the partitions there.
func (g group) readOffsets(scope string, behind, missed ranges, ahead map[int]*progress.Progress) (partitions int, err error) {
	file, err := g.files.open(path.Join(scope, "groups", g.name, "offsets.jsonl"), os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	for rows := json.NewDecoder(file); ; partitions++ {
		var row struct {
			Partition int            `json:"partition"`
			Next      int64          `json:"next_offset"`
			Lag       int64          `json:"lag"`
			Missed    int64          `json:"missed"`
			Ahead     []progress.Run `json:"ahead"`
		}
		if err := rows.Decode(&row); errors.Is(err, io.EOF) {
			return partitions, nil
		} else if err != nil {
			return 0, err
		}
		if delete(ahead, row.Partition); row.Ahead != nil {
			ahead[row.Partition] = &progress.Progress{Runs: row.Ahead}
		}
		if row.Lag > 0 {
			behind[row.Partition] = offsetRange{row.Next, row.Next + row.Lag - 1}
		}
		if row.Missed > 0 {
			missed[row.Partition] = offsetRange{row.Next - row.Missed, row.Next - 1}
		}
	}
}

// checkCommits fails if the group would take no commit now, so that no work is done in vain or twice.
func (g group) checkCommits() error {
	commit, err := g.files.open(g.file("commit.staged"), os.O_WRONLY)
	if errors.Is(err, syscall.EBUSY) {
		return g.errHasMembers()
	} else if err != nil {
		return err
	}
	return commit.Close()
}

func (g group) errHasMembers() error {
	return fault.Busy.Errorf("the group %s has live members, Kafka clients that get these records too", g.name).
		Remedy("stop them first, or give consume a group of its own")
}

// locks holds the lock of each of some partitions.
type locks map[int]*os.File

func (l locks) keepOnly(used ranges) {
	for partition, lock := range l {
		if !used.has(partition) {
			_ = lock.Close()
			delete(l, partition)
		}
	}
}
