package topicfile

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/tree/table"
)

// Status returns status or status.jsonl.
func Status(folder *node.Base, name string) vfs.File {
	build := func(ctx context.Context) (table.Table, error) { return status(ctx, folder) }
	return &node.Generated{Base: folder.Child(name, node.ReadMask, vfs.Flags{}), Render: table.Render(name, build)}
}

func status(ctx context.Context, b *node.Base) (table.Table, error) {
	t := table.Table{Columns: []string{
		"partition", "start_offset", "end_offset", "stable_offset", "segments", "bytes", "first_timestamp", "last_timestamp",
	}}
	replicated, watermarked := false, false
	reports, err := partitionStatuses(ctx, b)
	if err != nil {
		return t, err
	}
	for _, r := range reports {
		row := []table.Cell{table.Number(r.partition)}
		if r.trouble != nil {
			b.Env.Report(b.PartitionPath(r.partition), r.trouble)
		}
		if r.trouble == nil || r.Replication != nil {
			row = append(row, statusCells(r.Status)...)
			replicated, watermarked = replicated || r.Replication != nil, watermarked || r.HighWatermark != nil
		}
		t.Rows = append(t.Rows, row)
	}
	if replicated {
		t.Columns = append(t.Columns, "leader", "replicas", "isr")
	}
	if watermarked {
		t.Columns = append(t.Columns, "high_watermark")
	}
	for i, row := range t.Rows {
		t.Rows[i] = append(row, slices.Repeat([]table.Cell{table.Unknown()}, len(t.Columns)-len(row))...)
	}
	if slices.ContainsFunc(reports, func(r partitionStatus) bool { return r.Archive != nil }) {
		t.Columns = append(t.Columns, "archived_offset", "local_bytes")
		for i, r := range reports {
			t.Rows[i] = append(t.Rows[i], archiveCells(r.Archive)...)
		}
	}
	if slices.ContainsFunc(reports, func(r partitionStatus) bool { return len(r.Transactions) > 0 }) {
		t.Columns = append(t.Columns, "transaction", "transaction_age_ms")
		for i, r := range reports {
			t.Rows[i] = append(t.Rows[i], transactionCells(r.Transactions, b.Env.Now())...)
		}
	}
	if awaits, _ := b.Topic().AwaitsPromotion(); awaits { // status answers on a failing disk too
		t.Columns = append(t.Columns, "cleaning")
		for i := range t.Rows {
			t.Rows[i] = append(t.Rows[i], table.Word("awaits-promote"))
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
func partitionStatuses(ctx context.Context, b *node.Base) ([]partitionStatus, error) {
	const concurrent = 16
	var rows []partitionStatus
	absent := b.Topic().Info().Absent
	for at, end := b.Partitions(b.Topic()); at < end; at++ {
		if !absent[at] {
			rows = append(rows, partitionStatus{partition: at})
		}
	}
	all, ctx := errgroup.WithContext(source.WithFirstTimestamp(ctx))
	all.SetLimit(concurrent)
	for i := range rows {
		all.Go(func() error {
			row := &rows[i]
			row.Status, row.trouble = b.Topic().Reader(row.partition).Status(ctx)
			if errors.Is(row.trouble, fault.Damaged) || row.Replication != nil {
				return nil
			}
			return row.trouble
		})
	}
	return rows, all.Wait()
}

func statusCells(s source.Status) []table.Cell {
	cells := []table.Cell{
		table.Number(s.StartOffset), table.Number(s.EndOffset), table.Number(s.StableOffset), table.Number(s.Segments), table.Number(s.Bytes),
		table.Timestamp(s.FirstTimestamp), table.Timestamp(s.LastTimestamp),
	}
	if r := s.Replication; r != nil {
		cells = append(cells, table.Number(r.Leader), table.Numbers(r.Replicas), table.Numbers(r.ISR))
	}
	if s.HighWatermark != nil {
		cells = append(cells, table.Number(*s.HighWatermark))
	}
	return cells
}

func archiveCells(a *source.ArchivedPart) []table.Cell {
	if a == nil {
		return []table.Cell{table.Unknown(), table.Unknown()}
	}
	return []table.Cell{table.Number(a.EndOffset), table.Number(a.LocalBytes)}
}

// transactionCells describes the oldest, which is the one that holds readers back.
func transactionCells(open []source.OpenTransaction, now time.Time) []table.Cell {
	if len(open) == 0 {
		return []table.Cell{table.Unknown(), table.Unknown()}
	}
	return []table.Cell{table.Word(open[0].ID), table.Number(max(now.Sub(open[0].Began).Milliseconds(), 0))}
}
