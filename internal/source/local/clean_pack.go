package local

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"path/filepath"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/retention"
)

// packedName holds the offset below which the background has looked at every segment, so
// that no mount samples the whole log again. It is only a hint.
const packedName = "packed"

// wakePacker has the closed segments of a partition looked at after log.cleaner.backoff.ms.
func (p *part) wakePacker() {
	if s := p.store; s.jobs.cleans && s.settings.PackEnable {
		p.unpacked.Store(true)
		s.jobs.packer.within(s.cleanerBackoff())
	}
}

func (s *Store) runPacker() {
	for _, p := range s.partsWhere(func(p *part) bool { return p.unpacked.Swap(false) }) {
		log := p.log.Load()
		if log == nil || p.topic.alive() != nil {
			continue
		}
		// Compaction packs what it rewrites, so it goes first.
		_, due := retention.Dirtiness(log, p.topic.Info().Settings, s.now())
		due = due && s.settings.CleanerEnable
		if due {
			due, _ = p.topic.mayClean() // packing loses nothing, so an error need not stop it
		}
		if due || s.now().UnixMilli() < p.restUntil.Load() {
			p.wakePacker()
			continue
		}
		if err := p.packNew(log); err != nil && p.topic.alive() == nil {
			p.unpacked.Store(true)
			s.jobs.packer.within(cleanerRest)
			if !disk.IsFull(err) {
				p.report(err)
			}
		}
	}
}

// packNew packs the segments that the background has not looked at.
func (p *part) packNew(log *partition.Log) error {
	path, from := filepath.Join(p.dir, partition.ExtrasName, packedName), int64(0)
	if stored, err := disk.ReadMirrored(p.store.disk, path); err == nil && len(stored) == 8 {
		from = int64(binary.BigEndian.Uint64(stored))
	}
	if from > log.End() {
		from = 0 // the log was put back to an earlier state
	}
	if log.Cleanable() < log.SegmentAt(math.MaxInt64).Base() {
		defer p.wakePacker() // for the closed segments that an open transaction or the archive holds back
	}
	next, err := p.pack(p.store.life, from)
	if next == from {
		return err
	}
	// A deletion waits for cleanLock, so the folder cannot be another topic's by the time of this write.
	return errors.Join(err, p.cleaning(p.store.life, func(*partition.Log) error {
		return disk.WriteMirrored(p.store.disk, path, binary.BigEndian.AppendUint64(nil, uint64(next)))
	}))
}

// pack returns how far it got. Between two commits it lets retention run, and takes up changed settings.
func (p *part) pack(ctx context.Context, from int64) (int64, error) {
	log, err := p.open()
	if err != nil {
		return from, err
	}
	// Segments that close meanwhile are left, or a busy writer could keep this going for ever.
	goal := log.SegmentAt(math.MaxInt64).Base()
	err = p.topic.withSettings(ctx, func(ctx context.Context, policy *settings.Topic) error {
		for from < goal {
			before := from
			err := p.cleaning(ctx, func(log *partition.Log) (err error) {
				from, err = p.packSome(ctx, log, policy, from)
				return err
			})
			if errors.Is(err, fault.Damaged) && from > before {
				p.report(err)
			} else if err != nil || from == before {
				return err
			}
		}
		return nil
	})
	return from, err
}

func (p *part) packSome(ctx context.Context, log *partition.Log, policy *settings.Topic, from int64) (int64, error) {
	free, err := p.store.disk.FreeBytes(p.dir)
	if err != nil {
		return from, err
	}
	began := time.Now()
	result, next, err := retention.Pack(ctx, log, policy, from, free)
	failure := err
	if disk.IsFull(err) {
		failure = nil // packing only waits for room, so this neither counts as a failure nor marks the disk as full
	}
	p.account(log, metrics.Packing, began, result, failure)
	return next, err
}
