package local

import (
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/watermark"
)

// A read-only store shows only what its writer has committed. A partition's watermark covers a write
// that is under way. The undo logs cover a transaction that a crash or a power cut has left unfinished.

// loadUndoLogs needs changeMu.
func (s *Store) loadUndoLogs() error {
	var found []undoLog
	err := s.eachFile(undoSuffix, func(_, path string) error {
		var undo undoLog
		err := readJSON(s.disk, path, &undo)
		if err == nil {
			found = append(found, undo)
		} else if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fault.Damaged) {
			return nil // one that has gone is settled, and one that is damaged will not be undone
		}
		return err
	})
	if err == nil {
		s.undoLogs.Store(&found)
	}
	return err
}

func (s *Store) unfinishedTransactions() []undoLog {
	if found := s.undoLogs.Load(); found != nil {
		return *found
	}
	return nil
}

// committed returns the offset below which the writer will undo nothing. It is segment.Folder.Committed.
func (p *part) committed(mark *watermark.Mark, measure func() error) (int64, error) {
	offset, err := mark.Committed(measure)
	for _, undo := range p.store.unfinishedTransactions() {
		i := slices.IndexFunc(undo.Ends, func(end undoEnd) bool { return end.Partition == p.number })
		if i >= 0 && undo.Output == idOf(p.topic) {
			offset = min(offset, undo.Ends[i].Offset)
		}
	}
	return offset, err
}

// committedOffsets returns a group's offsets as they will be once the unfinished transactions are undone.
func (gs *groups) committedOffsets(name string, stored []int64) []int64 {
	for _, undo := range gs.topic.store.unfinishedTransactions() {
		if undo.Group != name || undo.Input != idOf(gs.topic) {
			continue
		}
		for number, from := range undo.movedFrom(stored) {
			stored[number] = from
		}
	}
	return stored
}

// commitPoll wakes a partition's readers while bytes wait to be committed, since a commit raises no inotify event.
type commitPoll struct {
	mu    sync.Mutex
	armed bool
	end   int64 // of the log, when delay began to grow
	delay time.Duration
}

func (p *part) pollForCommit(end int64) {
	const firstDelay, longestDelay = 200 * time.Microsecond, time.Second
	poll := &p.commitPoll
	poll.mu.Lock()
	defer poll.mu.Unlock()
	if poll.armed && poll.end == end {
		return
	}
	if poll.end != end {
		poll.end, poll.delay = end, 0
	}
	poll.armed, poll.delay = true, min(max(2*poll.delay, firstDelay), longestDelay)
	time.AfterFunc(poll.delay, func() {
		poll.mu.Lock()
		poll.armed = false
		poll.mu.Unlock()
		p.store.watcher.Wake(p.dir)
	})
}
