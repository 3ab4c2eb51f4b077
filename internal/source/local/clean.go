package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/retention"
)

// cleaning runs work as the partition's only retention, compaction or packing.
func (p *part) cleaning(ctx context.Context, work func(*partition.Log) error) error {
	if err := p.cleanLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.cleanLock.Release(1)
	log, err := p.open()
	if err != nil {
		return err
	}
	return work(log)
}

func (p *part) DeleteBefore(ctx context.Context, offset int64) error {
	if err := p.store.archive.fenced(); err != nil {
		return err
	}
	_ = p.store.archive.catchUp(ctx, p) // history then lacks the last records, which the user has asked to delete
	return p.cleaning(ctx, func(log *partition.Log) error {
		return p.store.withRoom(func() error {
			defer p.purgeLater(log)
			return log.DeleteBefore(offset)
		})
	})
}

// Clean does what it can while the archive is behind, and then says so.
func (p *part) Clean(ctx context.Context) (err error) {
	if may, err := p.topic.mayClean(); !may {
		return cmp.Or[error](err, fault.NotPermitted.Errorf("%s is a copy, which is not cleaned", p.topic.name).
			Remedy("write promote to %s/ctl first", p.topic.name))
	}
	s := p.store
	if err := s.archive.fenced(); err != nil {
		return err
	}
	_ = s.archive.catchUp(ctx, p) // the second try gives the error
	if err := p.cleaning(ctx, p.expire); err != nil {
		return err
	}
	closedEnd, err := p.rollToClean(ctx)
	if behind := s.archive.catchUp(ctx, p); behind != nil {
		defer func() { err = cmp.Or(err, fmt.Errorf("clean has left what is not archived: %w", behind)) }()
	}
	defer s.wakeEviction()
	if err == nil {
		err = p.compactAll(ctx, closedEnd)
	}
	if err == nil {
		err = p.trim(ctx)
	}
	if err == nil {
		err = p.dropAborted(ctx)
	}
	if s.nearlyFull() {
		s.freeRoom()
	}
	if err != nil || !s.settings.PackEnable {
		return err
	}
	// A lack of room for packing is no failure, since clean is how people free a full disk.
	if _, err := p.pack(ctx, 0); !disk.IsFull(err) {
		return err
	}
	return nil
}

// rollToClean closes the active segment if it may hold what is to go, such as a deleted key's tombstone.
// It returns where the closed segments end, once their transactions have had a moment to end too.
func (p *part) rollToClean(ctx context.Context) (closedEnd int64, err error) {
	log, err := p.open()
	if err != nil {
		return 0, err
	}
	active := log.SegmentAt(math.MaxInt64)
	start, _ := log.Bounds()
	compacts := p.topic.Info().Settings.Compact && p.store.settings.CleanerEnable
	if compacts || active.AbortedCount() > 0 || start > active.Base() && log.CheckDecided(log.End()) != nil {
		if err := p.Roll(ctx); err != nil {
			return 0, err
		}
	}
	closedEnd = log.SegmentAt(math.MaxInt64).Base()
	awaitStable(ctx, log, closedEnd)
	return closedEnd, nil
}

// dropAborted takes the records of aborted transactions off the disk.
func (p *part) dropAborted(ctx context.Context) error {
	return p.cleaning(ctx, func(log *partition.Log) error {
		return p.store.withRoom(func() error {
			began := time.Now()
			result, err := retention.DropAborted(ctx, log, p.topic.Info().Settings)
			if result.Retired > 0 {
				p.logDeletion("clean erased the aborted records among the offsets %d-%d", result.From, result.To-1)
			}
			p.account(log, metrics.Packing, began, result, err)
			return err
		})
	})
}

// compactAll fails if an open transaction has kept it from reaching closedEnd.
func (p *part) compactAll(ctx context.Context, closedEnd int64) error {
	s := p.store
	if !p.topic.Info().Settings.Compact {
		return nil
	}
	if !s.settings.CleanerEnable {
		s.report(p.path(), fault.Invalid.Errorf("clean did not compact, since log.cleaner.enable is false").
			Remedy("mount with -X log.cleaner.enable=true"))
		return nil
	}
	log, err := p.open()
	if err != nil {
		return err
	}
	undecided := log.CheckDecided(closedEnd)
	return cmp.Or(s.withRoom(func() error { return p.topic.withSettings(ctx, p.compact) }), undecided)
}

// trim rewrites the segment in which delete-before has left records hidden.
func (p *part) trim(ctx context.Context) error {
	return p.cleaning(ctx, func(log *partition.Log) error {
		return p.store.withRoom(func() error {
			began := time.Now()
			result, err := retention.Trim(ctx, log, p.topic.Info().Settings)
			if start, _ := log.Bounds(); result.Retired > 0 {
				p.logDeletion("clean erased the deleted offsets %d-%d from their segment", result.From, start-1)
			}
			p.account(log, metrics.Retention, began, result, err)
			return err
		})
	})
}

func (p *part) logDeletion(format string, args ...any) {
	p.store.log.Info(fmt.Sprintf(format, args...), fault.PathKey, p.path())
}

func (p *part) expireNow() error { return p.cleaning(context.Background(), p.expire) }

// expireUnlessBusy leaves a partition that is being cleaned for the next round.
func (p *part) expireUnlessBusy() error {
	if p.log.Load() == nil && !p.failed.Load() || !p.cleanLock.TryAcquire(1) {
		return nil
	}
	defer p.cleanLock.Release(1)
	log, err := p.openForWriting()
	if err != nil {
		return err
	}
	return p.expire(log)
}

func (p *part) expire(log *partition.Log) error {
	policy := p.topic.Info().Settings
	if !retention.HasExpired(log, policy, p.store.now()) {
		return nil
	}
	if may, err := p.topic.mayClean(); !may {
		return err
	}
	return p.store.withRoom(func() error {
		began := time.Now()
		result, err := retention.Expire(log, policy, p.store.now())
		if result.Retired > 0 {
			p.logDeletion("retention deleted the offsets %d-%d, under %s", result.From, result.To-1, limitsBehind(result, policy))
		}
		p.account(log, metrics.Retention, began, result, err)
		return err
	})
}

// limitsBehind names the settings that made retention delete something.
func limitsBehind(result retention.Result, policy *settings.Topic) string {
	var limits []string
	if result.ByAge {
		limits = append(limits, fmt.Sprint("retention.ms=", policy.RetentionMs))
	}
	if result.BySize {
		limits = append(limits, fmt.Sprint("retention.bytes=", policy.RetentionBytes))
	}
	return strings.Join(limits, " and ")
}

// withSettings runs work with the topic's settings. If they change meanwhile, it cancels work and runs it again.
// Deleting the topic cancels it too.
func (t *topic) withSettings(ctx context.Context, work func(context.Context, *settings.Topic) error) error {
	for {
		state := t.state.Load()
		if err := t.alive(); err != nil {
			return err
		}
		attempt, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(state.cleaning, cancel)
		err := work(attempt, state.info.Settings)
		stop()
		cancel()
		if !errors.Is(err, context.Canceled) || ctx.Err() != nil {
			return err
		}
	}
}

func (p *part) compact(ctx context.Context, policy *settings.Topic) error {
	if !policy.Compact {
		return nil
	}
	s := p.store
	log, err := p.open()
	if err != nil {
		return err
	}
	taken, mapBytes, err := s.compactions.acquire(ctx, log, s.settings.DedupeBufferBytes)
	if err != nil {
		return err
	}
	defer func() { <-taken }()
	return p.cleaning(ctx, func(log *partition.Log) error {
		for {
			began := time.Now()
			result, err := retention.Compact(ctx, log, p.sharingKeys, policy, s.now(), mapBytes)
			if result.Retired > 0 {
				p.logDeletion("compaction replaced the segments of the offsets %d-%d, and freed %d bytes",
					result.From, result.To-1, max(result.FreedBytes, 0))
			}
			p.account(log, metrics.Compaction, began, result, err)
			// On a full disk, the segments that it did replace have just made room for more.
			if !disk.IsFull(err) || result.FreedBytes <= 0 {
				return err
			}
		}
	})
}

// account records a run of retention, compaction or packing, and schedules its unlinks.
func (p *part) account(log *partition.Log, kind metrics.Cleaning, began time.Time, result retention.Result, err error) {
	if errors.Is(err, context.Canceled) || errors.Is(err, fault.Busy) {
		err = nil
	}
	if result.Retired == 0 && err == nil {
		return
	}
	p.store.archive.changed()
	p.store.metrics.Cleaned(p.topic.name, kind, result.FreedBytes, time.Since(began), err)
	if disk.IsFull(err) {
		p.store.noteFull()
	}
	p.purgeLater(log)
}

// purgeLater unlinks the segments that are retired by now, after file.delete.delay.ms.
func (p *part) purgeLater(log *partition.Log) {
	if _, waiting := log.OldestRetired(); !waiting {
		return
	}
	retiredBy := p.store.now()
	p.store.unlinkLater(p.path(), millis(p.topic.Info().Settings.FileDeleteDelayMs), func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		// Once the topic is deleted, its folder's name may be another's.
		if current := p.log.Load(); current != nil {
			return current.Purge(retiredBy)
		}
		return nil
	})
}
