package consume

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"syscall"

	"topicfs/internal/base/fault"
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
		return group{}, fault.Invalid.Errorf("%s is not a group's folder", dir).Remedy("name MNT/TOPIC/groups/NAME, or the same under a partition")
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

// backlog returns the offsets that the group has not committed, and those before them that have been deleted.
func (g group) backlog() (behind, missed ranges, err error) {
	file, err := g.files.open(g.file("offsets.jsonl"), os.O_RDONLY)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	behind, missed = ranges{}, ranges{}
	for rows := json.NewDecoder(file); ; {
		var row struct {
			Partition int   `json:"partition"`
			Next      int64 `json:"next_offset"`
			Lag       int64 `json:"lag"`
			Missed    int64 `json:"missed"`
		}
		if err := rows.Decode(&row); errors.Is(err, io.EOF) {
			return behind, missed, nil
		} else if err != nil {
			return nil, nil, err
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
		return fault.Busy.Errorf("the group %s has live members, Kafka clients that get these records too", g.name).
			Remedy("stop them first, or give consume a group of its own")
	} else if err != nil {
		return err
	}
	return commit.Close()
}

// oldestFirst orders partitions so that none starves, and drops those whose offsets
// hold no record, such as a transaction's marker.
func (g group) oldestFirst(behind ranges) ([]int, error) {
	var waiting []int
	oldest := map[int]int64{}
	for _, partition := range behind.partitions() {
		r, err := g.read(partition, behind[partition])
		if err != nil {
			return nil, err
		}
		found, err := r.next()
		r.close()
		if err != nil {
			return nil, err
		}
		if oldest[partition] = r.record.Timestamp; found {
			waiting = append(waiting, partition)
		}
	}
	slices.SortStableFunc(waiting, func(a, b int) int { return cmp.Compare(oldest[a], oldest[b]) })
	return waiting, nil
}

// claim locks partitions of a backlog. With a limit it takes only as many as fill a
// batch, and leaves the rest to other workers. It also returns those that it passed
// over because another worker holds them.
func (g group) claim(behind ranges, maxRecords int) (taken locks, held []int, err error) {
	partitions := behind.partitions()
	if maxRecords > 0 && len(behind) > 1 {
		if partitions, err = g.oldestFirst(behind); err != nil {
			return nil, nil, err
		}
	}
	taken = locks{}
	room := cmp.Or(int64(maxRecords), math.MaxInt64)
	for _, partition := range partitions {
		lock, err := g.lock(partition, false)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			held = append(held, partition)
			continue
		} else if err != nil {
			taken.keepOnly()
			return nil, nil, err
		}
		taken[partition] = lock
		if room -= behind[partition].last - behind[partition].first + 1; room <= 0 {
			break
		}
	}
	return taken, held, nil
}

// locks holds the lock of each of some partitions.
type locks map[int]*os.File

func (l locks) keepOnly(used ...ranges) {
	for partition, lock := range l {
		if !slices.ContainsFunc(used, func(r ranges) bool { _, ok := r[partition]; return ok }) {
			_ = lock.Close()
			delete(l, partition)
		}
	}
}
