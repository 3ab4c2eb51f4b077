package local

import (
	"cmp"
	"context"
	"math"
	"time"

	"topicfs/internal/archive"
	"topicfs/internal/base/erasure"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/source"
	"topicfs/partition"
	"topicfs/retention"
)

func (t *topic) Erase(ctx context.Context, number int, e erasure.Erasure) (erased int64, err error) {
	a, parts := &t.store.archive, t.parts()
	if err := cmp.Or(a.fenced(), a.erasures.checkRoom()); err != nil {
		return 0, err
	}
	if number != source.AllPartitions {
		parts = parts[number : number+1]
	}
	ends := map[archive.LogID]int64{}
	for _, p := range parts {
		count, end, failure := p.erase(ctx, e)
		if erased, err = erased+count, cmp.Or(err, failure); failure == nil {
			ends[p.archiveID], err = end, cmp.Or(err, p.checkNothingTorn())
		}
	}
	return erased, cmp.Or(err, a.followErasure(e, ends))
}

// checkNothingTorn keeps an erasure from claiming more than it has done. Damaged bytes cannot be searched, and may be all that is left of other records.
func (p *part) checkNothingTorn() error {
	log, err := p.open()
	if err != nil {
		return err
	}
	paths, err := log.TornFiles()
	if len(paths) == 0 {
		return err
	}
	return fault.Damaged.Errorf("the records have left the log, but %s was set aside as damaged, and may hold them too", paths[0]).
		Remedy("save what you need from each .torn file there, and delete it")
}

// erase returns where the log ended. It leaves the records that come after that.
func (p *part) erase(ctx context.Context, e erasure.Erasure) (erased, end int64, err error) {
	err = p.cleaning(ctx, func(log *partition.Log) (err error) {
		// After a power cut, no new record may get an offset that the archive is yet to erase.
		end = log.End()
		if err := p.store.explainFull(log.SyncTo(end)); err != nil {
			return err
		}
		e = e.Before(end)
		for _, s := range log.Segments() {
			var count int64
			if err == nil && e.Reaches(s.Base, s.Next) {
				count, err = p.eraseIn(ctx, log, s.Base, e)
			}
			erased += count
		}
		// Segments that earlier cleaning has retired may hold the records too.
		return cmp.Or(err, log.PurgeAll())
	})
	return erased, end, err
}

func (p *part) eraseIn(ctx context.Context, log *partition.Log, base int64, e erasure.Erasure) (erased int64, err error) {
	s := log.SegmentAt(base)
	if holds, err := retention.HoldsErased(ctx, s, e); !holds {
		return 0, err
	}
	if s == log.SegmentAt(math.MaxInt64) {
		if err := p.Roll(ctx); err != nil {
			return 0, err
		}
	}
	awaitStable(ctx, log, s.Summary().Next)
	// If the archive has all of the old segment, its rounds need not wait for the upload of the new one.
	if log.Cleanable() < s.Summary().Next {
		_ = p.store.archive.catchUp(ctx, p)
	}
	err = p.store.withRoom(func() error {
		began := time.Now()
		result, count, err := retention.Erase(ctx, log, p.topic.Info().Settings, base, e)
		erased += count
		p.erasures.Add(int64(result.Retired))
		p.account(log, metrics.Erasure, began, result, err)
		return err
	})
	// Unlinking the original at once leaves room for the next segment's rewrite.
	return erased, cmp.Or(err, log.PurgeAll())
}

// Erasures cannot tell one from any other cleaning, if another process does it.
func (p *part) Erasures() int64 {
	if log := p.log.Load(); log != nil && p.store.readOnly {
		return int64(log.Cleanings())
	}
	return p.erasures.Load()
}
