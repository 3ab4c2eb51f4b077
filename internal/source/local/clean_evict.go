package local

import (
	"errors"
	"math"

	"topicfs/internal/base/fault"
	"topicfs/partition"
	"topicfs/retention"
)

// wakeEviction has local.retention.ms and local.retention.bytes applied.
func (s *Store) wakeEviction() {
	if s.jobs.cleans && s.archive.writer != nil {
		s.jobs.evict.within(0)
	}
}

func (s *Store) runEviction() {
	for _, p := range s.allParts() {
		log := p.log.Load()
		if log == nil {
			continue
		}
		err := p.evict(log)
		if err != nil && p.topic.alive() == nil && !errors.Is(err, fault.Stale) {
			p.report(err)
		}
		if errors.Is(err, fault.Timeout) {
			return // the store is away for the others too
		}
	}
}

// evict takes segments off the disk, oldest first, for as long as the store confirms that it has them.
func (p *part) evict(log *partition.Log) error {
	s := p.store
	due := retention.Evictable(log, p.topic.Info().Settings, s.now())
	var unheld error
	for i, segment := range due {
		held := false
		if segment == log.SegmentAt(math.MaxInt64) {
			unheld = s.withRoom(log.Roll) // its upload brings this job back
		} else {
			held, unheld = s.archive.writer.Holds(s.life, p.archiveID, segment.Summary())
		}
		if !held {
			due = due[:i]
			break
		}
	}
	if len(due) == 0 {
		return unheld
	}
	if err := s.withRoom(func() error { return log.Evict(due) }); err != nil {
		return err
	}
	p.logDeletion("local retention took the offsets %d-%d off the disk; they are read from the archive", due[0].Base(), due[len(due)-1].Summary().Next-1)
	_ = s.restoreReserve() // if it stays short, the next append tries again
	return unheld
}
