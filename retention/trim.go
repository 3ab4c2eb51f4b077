package retention

import (
	"context"
	"errors"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

// Trim rewrites the first segment without the records that lie below the log's start, which
// DeleteBefore only hides. It does nothing if there are none. The log rolls if that segment is active.
func Trim(ctx context.Context, log *partition.Log, policy *settings.Topic) (result Result, err error) {
	start, _ := log.Bounds()
	if holds, err := holdsRecordsBelow(ctx, log.SegmentAt(start), start); !holds {
		return result, err
	}
	if log.SegmentAt(start) == log.SegmentAt(math.MaxInt64) {
		if err := log.Roll(); err != nil {
			return result, err
		}
	}
	return (&packing{log: log, policy: policy, start: start}).rewriteAlone(ctx, log.SegmentAt(start).Summary())
}

// DropAborted rewrites each closed segment that holds aborted records, which readers do not notice.
func DropAborted(ctx context.Context, log *partition.Log, policy *settings.Topic) (result Result, err error) {
	segments := log.Segments()
	for _, s := range segments[:len(segments)-1] {
		if log.SegmentAt(s.Base).AbortedCount() == 0 {
			continue
		}
		dropped, err := (&packing{log: log, policy: policy}).rewriteAlone(ctx, s)
		if dropped.Retired > 0 {
			result.add(dropped)
		}
		if err != nil {
			return result, err
		}
	}
	return result, nil
}

// rewriteAlone rewrites one closed segment, without its aborted records and those that the packing drops.
func (k *packing) rewriteAlone(ctx context.Context, s segment.Summary) (result Result, err error) {
	log := k.log
	if err := log.CheckDecided(s.Next); err != nil {
		return result, err
	}
	var target *partition.Rewrite
	if k.start == 0 && !k.erasure.Reaches(s.Base, s.Next) && s.Generation == 0 {
		target, err = log.Repack(ctx, s.Base)
	} else {
		target, err = log.Rewrite(s.Base, s.Next)
	}
	if err != nil {
		return result, err
	}
	k.commits = commits{log: log, result: &result}
	if _, err := k.copy(ctx, target.Append, s.Base, math.MaxInt64); err != nil {
		return result, errors.Join(err, target.Abort())
	}
	k.commits.add(target, []segment.Summary{s}, k.out.written, log.CleanedTo())
	err = k.commits.commit(ctx)
	return result, err
}

// holdsRecordsBelow counts damage as records, since it may still show their bytes.
func holdsRecordsBelow(ctx context.Context, s *segment.Segment, offset int64) (bool, error) {
	var records batch.Reader
	var rec batch.Record
	for b, err := range s.Scan(s.Base()).All(ctx, offset) {
		switch {
		case errors.Is(err, fault.Damaged):
			return true, nil
		case err != nil:
			return false, err
		case b.Count() > 0 && !b.Control():
			records.Reset(b)
			return !records.Next(&rec) || rec.Offset < offset, nil
		}
	}
	return false, nil
}
