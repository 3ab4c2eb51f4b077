package local

import (
	"context"
	"errors"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/partition"
	"topicfs/retention"
)

// cleaning runs work as the partition's only retention, compaction or packing.
func (p *part) cleaning(ctx context.Context, work func(*partition.Log) error) error {
	if err := p.cleanTurn.take(ctx); err != nil {
		return err
	}
	defer p.cleanTurn.release()
	log, err := p.open()
	if err != nil {
		return err
	}
	return work(log)
}

func (p *part) DeleteBefore(ctx context.Context, offset int64) error {
	return p.cleaning(ctx, func(log *partition.Log) error {
		return p.store.withRoom(func() error {
			defer p.purgeLater(log)
			return log.DeleteBefore(offset)
		})
	})
}

func (p *part) Clean(ctx context.Context) error {
	if err := p.cleaning(ctx, p.expire); err != nil {
		return err
	}
	s := p.store
	if p.topic.Info().Settings.Compact && !s.settings.CleanerEnable {
		s.report(p.path(), fault.Invalid.Errorf("clean did not compact, since log.cleaner.enable is false").
			Remedy("mount with -X log.cleaner.enable=true"))
	} else if err := s.withRoom(func() error { return p.compact(ctx) }); err != nil {
		return err
	}
	if s.nearlyFull() {
		s.freeRoom()
	}
	if !s.settings.PackEnable {
		return nil
	}
	// People write clean to free a full disk, and packing can wait for that.
	if _, err := p.pack(ctx, 0); !disk.IsFull(err) {
		return err
	}
	return nil
}

func (p *part) expireNow() error { return p.cleaning(context.Background(), p.expire) }

// expireUnlessBusy leaves a partition that is being cleaned for the next round.
func (p *part) expireUnlessBusy() error {
	if p.log.Load() == nil && !p.failed.Load() || !p.cleanTurn.try() {
		return nil
	}
	defer p.cleanTurn.release()
	log, err := p.openForWriting()
	if err != nil {
		return err
	}
	return p.expire(log)
}

func (p *part) expire(log *partition.Log) error {
	return p.store.withRoom(func() error {
		began := time.Now()
		result, err := retention.Expire(log, p.topic.Info().Settings, p.store.now())
		p.account(log, metrics.Retention, began, result, err)
		return err
	})
}

// compact starts over if the topic's settings change under it.
func (p *part) compact(ctx context.Context) error {
	for {
		state := p.topic.state.Load()
		if err := p.topic.alive(); err != nil || !state.info.Settings.Compact {
			return err
		}
		if err := p.compactUnder(ctx, state); !errors.Is(err, context.Canceled) || ctx.Err() != nil {
			return err
		}
	}
}

// whileCleaning returns a context that also ends when the topic is deleted or its settings change.
func (state *topicState) whileCleaning(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(state.cleaning, cancel)
	return ctx, func() { stop(); cancel() }
}

func (p *part) compactUnder(ctx context.Context, state *topicState) error {
	s := p.store
	ctx, cancel := state.whileCleaning(ctx)
	defer cancel()
	log, err := p.open()
	if err != nil {
		return err
	}
	taken, mapBytes, err := s.compactions.admit(ctx, log, s.settings.DedupeBufferBytes)
	if err != nil {
		return err
	}
	defer taken.release()
	return p.cleaning(ctx, func(log *partition.Log) error {
		for {
			began := time.Now()
			result, err := retention.CompactAmong(ctx, log, p.sharingKeys, state.info.Settings, s.now(), mapBytes)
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
	if errors.Is(err, context.Canceled) {
		err = nil
	}
	if result.Retired == 0 && err == nil {
		return
	}
	p.store.metrics.Cleaned(p.topic.name, kind, max(result.FreedBytes, 0), time.Since(began), err)
	if result.Keyless > 0 {
		p.report(fault.Invalid.Errorf("compaction dropped %d records without a key, from before the topic was compacted", result.Keyless))
	}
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
