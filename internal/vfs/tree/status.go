package tree

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

func (b *baseNode) status(ctx context.Context) (textTable, error) {
	t := textTable{columns: []string{
		"partition", "start_offset", "end_offset", "stable_offset", "segments", "bytes", "first_timestamp", "last_timestamp",
	}}
	replicated, watermarked := false, false
	reports, err := b.partitionStatuses(ctx)
	if err != nil {
		return t, err
	}
	for _, r := range reports {
		row := []cell{number(r.partition)}
		if r.trouble != nil {
			b.tree.Report(b.partitionPath(r.partition), r.trouble)
		}
		if r.trouble == nil || r.Replication != nil {
			row = append(row, statusCells(r.Status)...)
			replicated, watermarked = replicated || r.Replication != nil, watermarked || r.HighWatermark != nil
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
	if awaits, _ := b.topic.AwaitsPromotion(); awaits { // status answers on a failing disk too
		t.columns = append(t.columns, "cleaning")
		for i := range t.rows {
			t.rows[i] = append(t.rows[i], word("awaits-promote"))
		}
	}
	return t, nil
}

// partitionStatus is one row. A partition that is damaged or offline has blanks, and the others are still shown.
type partitionStatus struct {
	source.Status
	partition int
	trouble   error
}

// partitionStatuses asks about several at a time, since on a cluster each takes round trips.
func (b *baseNode) partitionStatuses(ctx context.Context) ([]partitionStatus, error) {
	const concurrent = 16
	var rows []partitionStatus
	absent := b.topic.Info().Absent
	for at, end := b.partitions(); at < end; at++ {
		if !absent[at] {
			rows = append(rows, partitionStatus{partition: at})
		}
	}
	var all errgroup.Group
	var failed atomic.Bool
	all.SetLimit(concurrent)
	for i := range rows {
		all.Go(func() error {
			if failed.Load() {
				return nil
			}
			row := &rows[i]
			partition, err := b.topic.Partition(row.partition)
			if err == nil {
				row.Status, err = partition.Status(ctx)
			}
			if row.trouble = err; err == nil || errors.Is(err, fault.Damaged) || row.Replication != nil {
				return nil
			}
			failed.Store(true)
			return err
		})
	}
	return rows, all.Wait()
}

func statusCells(s source.Status) []cell {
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
