package consume

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/fault"
)

// group is a group's folder, under a topic or under one of its partitions.
type group struct {
	name  string
	scope string // the topic's or the partition's folder
	topic string // the topic's folder
}

func openGroup(dir string) (group, error) {
	resolved, err := filepath.Abs(dir)
	if err == nil {
		resolved, err = filepath.EvalSymlinks(resolved)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return group{}, fault.NotFound.Errorf("there is no group %s", dir).Remedy("make one with mkdir MNT/TOPIC/groups/NAME")
	} else if err != nil {
		return group{}, err
	}
	scope := filepath.Dir(filepath.Dir(resolved))
	g := group{name: filepath.Base(resolved), scope: scope, topic: scope}
	if _, err := os.Stat(g.file("commit")); err != nil || g.file("") != resolved {
		return group{}, fault.Invalid.Errorf("%s is not a group's folder", dir).Remedy("name MNT/TOPIC/groups/NAME, or the same under a partition")
	}
	// Only a topic has a config.
	if _, err := os.Stat(filepath.Join(scope, "config")); errors.Is(err, fs.ErrNotExist) {
		g.topic = filepath.Dir(scope)
	} else if err != nil {
		return group{}, err
	}
	return g, nil
}

func (g group) file(name string) string { return filepath.Join(g.scope, "groups", g.name, name) }

func (g group) partitionDir(partition int) string {
	return filepath.Join(g.topic, strconv.Itoa(partition), "groups", g.name)
}

// backlog is a partition in which the group is behind.
type backlog struct {
	Partition int   `json:"partition"`
	Lag       int64 `json:"lag"`
	oldest    int64 // the first pending record's timestamp
}

func (g group) backlogs() ([]backlog, error) {
	file, err := os.Open(g.file("offsets.jsonl"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var behind []backlog
	for rows := json.NewDecoder(file); ; {
		var row backlog
		if err := rows.Decode(&row); errors.Is(err, io.EOF) {
			return behind, nil
		} else if err != nil {
			return nil, err
		}
		if row.Lag > 0 {
			behind = append(behind, row)
		}
	}
}

// oldestFirst orders backlogs so that none starves, and drops those whose offsets
// hold no record, such as a transaction's marker.
func (g group) oldestFirst(behind []backlog) ([]backlog, error) {
	var waiting []backlog
	for _, b := range behind {
		p, err := openPending(g, b.Partition)
		if err != nil {
			return nil, err
		}
		found, err := p.next()
		p.close()
		if err != nil {
			return nil, err
		}
		if b.oldest = p.record.Timestamp; found {
			waiting = append(waiting, b)
		}
	}
	slices.SortStableFunc(waiting, func(a, b backlog) int { return cmp.Compare(a.oldest, b.oldest) })
	return waiting, nil
}

// claim locks partitions that have records pending. With a limit it takes only as
// many as fill a batch, and leaves the rest to other workers. It also returns
// those that it passed over because another worker holds them.
func (g group) claim(maxRecords int) (taken locks, held []int, err error) {
	behind, err := g.backlogs()
	if err == nil && maxRecords > 0 && len(behind) > 1 {
		behind, err = g.oldestFirst(behind)
	}
	if err != nil {
		return nil, nil, err
	}
	taken = locks{}
	var records int64
	for _, b := range behind {
		lock, err := g.lock(b.Partition, unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
			held = append(held, b.Partition)
			continue
		} else if err != nil {
			taken.release()
			return nil, nil, err
		}
		taken[b.Partition] = lock
		if records += b.Lag; maxRecords > 0 && records >= int64(maxRecords) {
			break
		}
	}
	return taken, held, nil
}

// lock takes flock(2) on the group's folder under a partition. The kernel frees it
// however the holder ends, and scripts can take the same lock with flock(1).
func (g group) lock(partition, flags int) (*os.File, error) {
	dir, err := os.Open(g.partitionDir(partition))
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|flags)
	}
	if err != nil {
		_ = dir.Close()
		return nil, &fs.PathError{Op: "lock", Path: dir.Name(), Err: err}
	}
	return dir, nil
}

// locks holds the locked folder of each partition.
type locks map[int]*os.File

func (l locks) partitions() []int { return slices.Sorted(maps.Keys(l)) }

func (l locks) keepOnly(used map[int]int64) {
	for partition, dir := range l {
		if _, keep := used[partition]; !keep {
			_ = dir.Close()
			delete(l, partition)
		}
	}
}

func (l locks) release() { l.keepOnly(nil) }
