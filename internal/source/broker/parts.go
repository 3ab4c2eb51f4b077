package broker

import (
	"context"
	"errors"
	"fmt"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/partition"
	"topicfs/segment"
)

func (p *part) PartOffsets(ctx context.Context) ([]int64, error) {
	offsets, err := p.Reader.PartOffsets(ctx)
	if err == nil {
		p.versions.prune(offsets)
	}
	return offsets, err
}

// Part tries again if the broker has truncated or replaced the file since the last refresh.
func (p *part) Part(_ context.Context, first int64) (found source.Part, err error) {
	const tries = 3
	for range tries {
		if found, err = p.findPart(first); !errors.Is(err, fault.Stale) {
			break
		}
	}
	return found, err
}

func (p *part) findPart(first int64) (source.Part, error) {
	log, s, err := p.FindPart(first)
	if err != nil {
		return source.Part{}, err
	}
	p.makeCache()
	version, err := p.checkVersion(log, s, first)
	if err != nil {
		return source.Part{}, err
	}
	found := p.PartOf(log, s, first)
	// The isolation level decides which of the file's records show.
	found.Version = fmt.Sprint(version, p.topic.source.opts.Settings.ReadCommitted)
	if open := log.OpenTransactions(); p.topic.source.opts.Settings.AbortOpenTransactions && len(open) > 0 {
		firsts := make([]int64, len(open))
		for i, txn := range open {
			firsts[i] = txn.First
		}
		found.Version += fmt.Sprint(" without ", firsts)
	}
	open := found.Open
	found.Open = func(measure batch.Measure) source.Range {
		return checkedRange{open(measure), func() error {
			now, err := p.checkVersion(log, s, first)
			switch {
			case errors.Is(err, errReplaced):
				return nil // the file no longer grows, and whoever reads it learns whether it is gone
			case err == nil && now != version:
				return s.ErrTruncated()
			}
			return err
		}}
	}
	return found, nil
}

// checkVersion drops a log that has missed a truncation, as it does when the file
// has regained its size by the next refresh.
func (p *part) checkVersion(log *partition.Log, s *segment.Segment, first int64) (fileVersion, error) {
	version, truncated, err := p.versions.observe(s, first)
	if truncated {
		err = s.ErrTruncated()
		p.forget(log, err)
	}
	return version, err
}

// forget makes the next use open the log anew.
func (p *part) forget(log *partition.Log, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.log == log {
		p.log = nil
		log.Discard(cause)
	}
}

// checkedRange checks its file's version whenever it grows, so that all that a reader
// has been given is covered by the next check.
type checkedRange struct {
	source.Range
	check func() error
}

func (r checkedRange) Grow(ctx context.Context) (end, size int64, err error) {
	if end, size, err = r.Range.Grow(ctx); err == nil {
		err = r.check()
	}
	return end, size, err
}
