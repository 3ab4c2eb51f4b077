package tree

import (
	"context"
	"errors"
	"slices"

	"topicfs/engine"
	"topicfs/internal/base/fault"
)

func (b *baseNode) status(ctx context.Context) (textTable, error) {
	t := textTable{columns: []string{
		"partition", "start_offset", "end_offset", "stable_offset", "segments", "bytes", "first_timestamp", "last_timestamp",
	}}
	replicated, watermarked := false, false
	absent := b.topic.Info().Absent
	first, end := b.partitions()
	for at := first; at < end; at++ {
		if absent[at] {
			continue
		}
		row := []cell{number(at)}
		partition, err := b.topic.Partition(at)
		if err != nil {
			return t, err
		}
		switch status, err := partition.Status(ctx); {
		case errors.Is(err, fault.Damaged):
			// Its row stays blank, and the others are still shown.
			b.tree.Report(b.partitionPath(at), err)
		case err != nil:
			return t, err
		default:
			row = append(row, statusCells(status)...)
			replicated, watermarked = replicated || status.Replication != nil, watermarked || status.HighWatermark != nil
		}
		t.rows = append(t.rows, row)
	}
	if replicated {
		t.columns = append(t.columns, "leader", "replicas", "isr")
	}
	if watermarked {
		t.columns = append(t.columns, "high_watermark")
	}
	for i, row := range t.rows {
		t.rows[i] = append(row, slices.Repeat([]cell{unknown()}, len(t.columns)-len(row))...)
	}
	return t, nil
}

func statusCells(s engine.Status) []cell {
	cells := []cell{
		number(s.StartOffset), number(s.EndOffset), number(s.StableOffset), number(s.Segments), number(s.Bytes),
		timestamp(s.FirstTimestamp), timestamp(s.LastTimestamp),
	}
	if r := s.Replication; r != nil {
		cells = append(cells, number(r.Leader), numbers(r.Replicas), numbers(r.ISR))
	}
	if s.HighWatermark != nil {
		cells = append(cells, number(*s.HighWatermark))
	}
	return cells
}
