package local

import (
	"math"
	"slices"
	"sync"
	"time"
)

// trash holds what was deleted and waits out file.delete.delay.ms.
type trash struct {
	emptying sync.Mutex // held while items are unlinked, so that a caller who needs room waits for it
	mu       sync.Mutex
	items    []trashItem
}

type trashItem struct {
	path   string // for reports
	due    time.Time
	unlink func() error
}

// unlinkLater runs unlink after a delay, or at once if there is none or the disk is full.
func (s *Store) unlinkLater(path string, delay time.Duration, unlink func() error) {
	s.addTrash(trashItem{path: path, due: s.now().Add(delay), unlink: unlink})
	switch {
	case s.nearlyFull():
		s.freeRoom()
	case delay == 0:
		s.purge()
	}
}

func (s *Store) addTrash(item trashItem) {
	s.trash.mu.Lock()
	defer s.trash.mu.Unlock()
	s.trash.items = append(s.trash.items, item)
	s.jobs.purge.within(item.due.Sub(s.now()))
}

// purge unlinks what has waited long enough.
func (s *Store) purge() { s.unlinkDue(s.now()) }

func (s *Store) emptyTrash() { s.unlinkDue(s.now().Add(math.MaxInt64)) }

// freeRoom unlinks all the trash now, and refills the reserve before appends can take the room.
func (s *Store) freeRoom() {
	s.emptyTrash()
	_ = s.restoreReserve() // if it stays short, the next append tries again
}

func (s *Store) unlinkDue(by time.Time) {
	s.trash.emptying.Lock()
	defer s.trash.emptying.Unlock()
	for _, item := range s.takeTrash(by) {
		if err := item.unlink(); err != nil {
			s.report(item.path, err)
			item.due = s.now().Add(retryDelay)
			s.addTrash(item)
		}
	}
}

func (s *Store) takeTrash(by time.Time) (taken []trashItem) {
	s.trash.mu.Lock()
	defer s.trash.mu.Unlock()
	s.trash.items = slices.DeleteFunc(s.trash.items, func(item trashItem) bool {
		due := !item.due.After(by)
		if due {
			taken = append(taken, item)
		}
		return due
	})
	if len(s.trash.items) > 0 {
		next := slices.MinFunc(s.trash.items, func(a, b trashItem) int { return a.due.Compare(b.due) })
		s.jobs.purge.within(max(next.due.Sub(s.now()), purgeGrain))
	}
	return taken
}
