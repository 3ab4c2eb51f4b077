package retention

import (
	"context"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/erasure"
	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

// Erase rewrites a closed segment without the records that an erasure picks, and counts them.
func Erase(ctx context.Context, log *partition.Log, policy *settings.Topic, base int64, e erasure.Erasure) (result Result, erased int64, err error) {
	k := packing{log: log, policy: policy, erasure: e}
	if result, err = k.rewriteAlone(ctx, log.SegmentAt(base).Summary()); result.Retired == 0 {
		return result, 0, err
	}
	return result, k.erased, err
}

// HoldsErased reports whether a segment has a record that an erasure picks, even one that is aborted or
// lies below the log's start. The offsets that the erasure reaches must be durable.
func HoldsErased(ctx context.Context, s *segment.Segment, e erasure.Erasure) (holds bool, err error) {
	summary := s.Summary()
	spans := batch.AppendSpan(nil, batch.Span{From: max(e.From, summary.Base), To: min(e.To, summary.Next)})
	if e.Key() != "" {
		if spans, err = s.AppendKeySpans(ctx, nil, e.From, e.To, e.To, e.Key()); err != nil {
			return false, err
		}
	}
	records := batch.GetReader()
	defer batch.PutReader(records)
	var rec batch.Record
	for _, span := range spans {
		for b, err := range s.Scan(span.From).All(ctx, span.To) {
			if err != nil {
				return false, err
			}
			for records.Reset(b); !b.Control() && records.Next(&rec); {
				if e.Picks(&rec) {
					return true, nil
				}
			}
			if err := records.Err(); err != nil {
				return false, err
			}
		}
	}
	return false, nil
}
