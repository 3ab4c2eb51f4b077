package local

import (
	"cmp"
	"slices"
	"time"

	"topicfs/retention"
)

const (
	// A checkpoint bounds what a start after a crash must read.
	checkpointInterval    = time.Minute
	rolledCheckpointDelay = time.Second

	firstRetentionDelay = 30 * time.Second
	makeRoomDelay       = time.Second           // lets all the appends that meet a full disk share one run
	fullMemory          = time.Minute           // how long a disk counts as full after it said so
	purgeGrain          = 10 * time.Millisecond // gathers files that fall due together
	retryDelay          = time.Minute
	cleanerRest         = 10 * time.Minute // after a failure, since each try may read a whole log
)

// jobs is the store's background work. Each job has its own goroutine while it
// runs, so that a long compaction holds up nothing else.
type jobs struct {
	checkpoint, checkpointRolled, retention, evict, cleaner, packer, purge, makeRoom, transactions, compactState job

	// cleans says whether retention, compaction and packing run unasked.
	cleans bool
}

func (s *Store) defineJobs() {
	s.jobs.checkpoint.work = s.checkpointAll
	s.jobs.checkpointRolled.work = s.checkpointRolled
	s.jobs.retention.work = s.runRetention
	s.jobs.evict.work = s.runEviction
	s.jobs.cleaner.work = s.runCleaner
	s.jobs.packer.work = s.runPacker
	s.jobs.purge.work = s.purge
	s.jobs.makeRoom.work = s.makeRoom
	s.jobs.transactions.work = func() { s.txns.Maintain() }
	s.jobs.compactState.work = func() { s.state.compact(closingSlack) }
}

func (s *Store) stopJobs() {
	j := &s.jobs
	for _, each := range []*job{
		&j.cleaner, &j.packer, &j.retention, &j.evict, &j.makeRoom, &j.checkpoint, &j.checkpointRolled, &j.purge, &j.transactions, &j.compactState,
	} {
		each.stop()
	}
}

// maintain does work that has no caller to hear of its errors.
func (s *Store) maintain(parts []*part, work func(*part) error) {
	_ = s.eachPart(parts, func(p *part) error {
		if p.topic.alive() != nil {
			return nil
		}
		if err := work(p); err != nil && p.topic.alive() == nil {
			p.report(err)
		}
		return nil
	})
}

func (s *Store) partsWhere(chosen func(*part) bool) []*part {
	return slices.DeleteFunc(s.allParts(), func(p *part) bool { return !chosen(p) })
}

func (s *Store) checkpointAll() {
	s.maintain(s.partsWhere((*part).isDirty), (*part).checkpoint)
	s.state.checkpoint()
}

func (s *Store) checkpointRolled() {
	s.maintain(s.partsWhere(func(p *part) bool { return p.rolled.Load() }), (*part).checkpoint)
}

func (s *Store) retentionInterval() time.Duration {
	return millis(max(s.settings.RetentionCheckIntervalMs, 1))
}

func (s *Store) runRetention() {
	s.maintain(s.allParts(), (*part).expireUnlessBusy)
	_ = s.restoreReserve() // if it stays short, the next append tries again
	s.wakeEviction()
	s.jobs.retention.within(s.retentionInterval())
}

// makeRoom frees a full disk by running retention and pending unlinks early.
func (s *Store) makeRoom() {
	if s.jobs.cleans {
		s.maintain(s.allParts(), (*part).expireUnlessBusy)
	}
	s.wakeEviction()
	s.freeRoom()
}

// wakeCleaner has the cleaner look for work after log.cleaner.backoff.ms.
func (s *Store) wakeCleaner() {
	if s.jobs.cleans && s.settings.CleanerEnable {
		s.jobs.cleaner.within(s.cleanerBackoff())
	}
}

func (s *Store) cleanerBackoff() time.Duration {
	const shortestMs = 10
	return millis(max(s.settings.CleanerBackoffMs, shortestMs))
}

// runCleaner compacts the partitions that are due, dirtiest first. It asks for
// another run only while some topic is compacted.
func (s *Store) runCleaner() {
	type candidate struct {
		*part
		ratio float64
	}
	var due []candidate
	now := s.now()
	for _, t := range s.allTopics() {
		policy := t.Info().Settings
		if !policy.Compact {
			continue
		}
		defer s.wakeCleaner()
		for _, p := range t.parts() {
			if log := p.log.Load(); log != nil && now.UnixMilli() >= p.restUntil.Load() {
				if ratio, isDue := retention.Dirtiness(log, policy, now); isDue {
					due = append(due, candidate{p, ratio})
				}
			}
		}
	}
	slices.SortStableFunc(due, func(a, b candidate) int { return cmp.Compare(b.ratio, a.ratio) })
	for _, p := range due {
		may, err := p.topic.mayClean()
		if may {
			err = p.expireNow() // what is about to be deleted is not worth compacting
		}
		if may && err == nil {
			err = p.topic.withSettings(s.life, p.compact)
		}
		if err != nil && p.topic.alive() == nil {
			p.restUntil.Store(s.now().Add(cleanerRest).UnixMilli())
			p.report(s.explainFull(err))
		}
	}
}
