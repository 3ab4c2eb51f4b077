package local

import (
	"bytes"
	"context"
	"io"
	"slices"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/producers"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
)

func (p *part) Status(ctx context.Context) (source.Status, error) {
	status, err := p.Reader.Status(ctx)
	if w, log := p.store.archive.writer, p.log.Load(); w != nil && log != nil {
		status.Archive = &source.ArchivedPart{EndOffset: w.Log(p.archiveID).End(), LocalStart: log.LocalStart(), LocalBytes: log.LocalTotals().Bytes}
	}
	if err != nil || status.StableOffset >= status.EndOffset {
		return status, err
	}
	open, err := p.OpenTransactions()
	status.Transactions = slices.DeleteFunc(open, func(t source.OpenTransaction) bool { return t.ID == "" })
	return status, err
}

func (p *part) OpenTransactions() (described []source.OpenTransaction, err error) {
	log, err := p.Log()
	if err != nil {
		return nil, err
	}
	for _, open := range log.OpenTransactions() {
		t := source.OpenTransaction{Producer: source.Producer{ID: open.ProducerID, Epoch: open.Epoch}, First: open.First}
		_ = p.store.state.View(func(tables *state.Tables) error { // if it cannot be read, the transaction has no name
			if stored, found := tables.Ongoing(open.ProducerID); found {
				t.ID, t.Began = stored.ID, time.UnixMilli(stored.SinceMs)
			}
			return nil
		})
		described = append(described, t)
	}
	return described, nil
}

func (p *part) Producers() ([]producers.State, error) {
	log, err := p.open()
	if err != nil {
		return nil, err
	}
	return log.Producers(), nil
}

func (p *part) SkipHidden(ctx context.Context, offset int64) int64 {
	log, err := p.open()
	if err == nil {
		offset, _ = log.SkipHidden(ctx, offset) // whoever reads there is told of any trouble
	}
	return offset
}

func (p *part) LastHeldBack(ctx context.Context, key []byte) (last *batch.Record, undecided bool, err error) {
	log, err := p.open()
	if err != nil {
		return nil, false, err
	}
	_, from := log.Bounds()
	end := log.End()
	if from >= end {
		return nil, false, nil
	}
	open := log.OpenTransactions()
	scanner := log.StreamUnaborted(from)
	defer scanner.Close()
	var records batch.Reader
	var rec batch.Record
	for {
		b, err := scanner.Next(ctx, end)
		if err == io.EOF { //nolint:errorlint // damage may wrap io.EOF
			return last, undecided, nil
		}
		if err != nil {
			return nil, false, err
		}
		for records.Reset(b); records.Next(&rec); {
			if bytes.Equal(rec.Key, key) {
				last = &batch.Record{Offset: rec.Offset, Timestamp: rec.Timestamp, Key: key, Value: bytes.Clone(rec.Value)}
				undecided = slices.ContainsFunc(open, func(t partition.OpenTxn) bool { return t.ProducerID == b.ProducerID() && t.First <= rec.Offset })
			}
		}
		if err := records.Err(); err != nil {
			return nil, false, err
		}
	}
}

// awaitStable gives the transactions that are open below an offset a moment to end, as most do within one.
func awaitStable(ctx context.Context, log *partition.Log, offset int64) {
	const moment = 2 * time.Second
	wake, timeout := make(chan struct{}, 1), time.After(moment)
	defer log.Watch(wake)()
	for log.Stable() < offset {
		select {
		case <-wake:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}
