package fusefs

import (
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

const (
	// missGap is how long a path that fails is not reported again. One command may look it up several times.
	missGap = time.Second
	// hintGap is the same for a mistyped name, which a shell's prompt or a loop may try without end.
	hintGap = time.Minute
	// maxHints is how many mistyped names in one folder a user hears of within hintGap.
	maxHints = 30
	// maxMisses bounds what is remembered for both.
	maxMisses = 4096
)

// refuse reports why a user's request about path failed, and returns its errno.
func (f *filesystem) refuse(user uint32, path string, err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	errno := errnoOf(err)
	if !isRoutine(err, errno) {
		f.tree.ReportTo(user, path, err)
		f.metrics.Refused(errno)
	}
	return fuse.Status(errno)
}

// refuseOnce is refuse for a handle, whose errors tend to repeat.
func (f *filesystem) refuseOnce(h *handle, err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	text := err.Error()
	if last := h.reported.Swap(&text); last != nil && *last == text {
		return fuse.Status(errnoOf(err))
	}
	return f.refuse(h.user, h.node.Path(), err)
}

// miss is refuse for a lookup or a stat that failed. It does not report a name that is merely absent,
// unless the error has a hint, or one in a deleted topic, which the kernel will look up afresh.
func (f *filesystem) miss(user uint32, at *node, name string, err error) fuse.Status {
	topic, notFound := at.Topic(), errors.Is(err, fault.NotFound)
	if notFound && fault.RemedyOf(err) == "" || topic != nil && topic.Info().Deleted ||
		!f.misses.shouldReport(missedPath{user, at.Inode(), name}, notFound, time.Now()) {
		return fuse.Status(errnoOf(err))
	}
	return f.refuse(user, vfs.Join(at.Path(), name), err)
}

// misses keeps failed lookups from flooding .topicfs/errors.
type misses struct {
	mu     sync.Mutex
	counts map[missedPath]missCount
}

// missedPath is a name that a user looked up in a node. The name "/" stands for all of them.
type missedPath struct {
	user  uint32
	inode uint64
	name  string
}

type missCount struct {
	reported int
	until    time.Time
}

// shouldReport counts a miss, unless it comes too soon after others.
func (m *misses) shouldReport(path missedPath, hint bool, now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.counts) >= maxMisses {
		maps.DeleteFunc(m.counts, func(_ missedPath, c missCount) bool { return !now.Before(c.until) })
	}
	if m.counts == nil || len(m.counts) >= maxMisses {
		m.counts = map[missedPath]missCount{}
	}
	if now.Before(m.counts[path].until) {
		return false
	}
	gap := missGap
	if hint {
		folder := missedPath{path.user, path.inode, "/"}
		all := m.counts[folder]
		if !now.Before(all.until) {
			all = missCount{until: now.Add(hintGap)}
		}
		if all.reported == maxHints {
			return false
		}
		all.reported++
		m.counts[folder], gap = all, hintGap
	}
	m.counts[path] = missCount{until: now.Add(gap)}
	return true
}
