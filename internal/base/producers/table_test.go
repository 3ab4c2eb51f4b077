package producers

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

const day = 24 * time.Hour

// log stands for a partition.
type log struct {
	*Table
	end int64
}

func newRegistry(limit int) (*Registry, *time.Time) {
	now := time.UnixMilli(1_700_000_000_000)
	return NewRegistry(limit, day.Milliseconds(), func() time.Time { return now }), &now
}

func (l *log) send(id int64, epoch int16, sequence int32, records int) (Receipt, error) {
	var builder batch.Builder
	builder.Reset(batch.Shape{TargetBytes: 1 << 20}, l.end)
	for range records {
		builder.Add(&batch.Record{Timestamp: 1000 + l.end})
	}
	b := batch.Batch(builder.Finish().Data)
	b.SetProducer(id, epoch, sequence)
	receipt, err := l.Check(b)
	if err != nil || receipt.Duplicate {
		return receipt, err
	}
	l.Add(b)
	l.end = b.NextOffset()
	return Receipt{Offset: b.BaseOffset()}, nil
}

func TestKafkasRules(t *testing.T) {
	registry, _ := newRegistry(Max)
	l := log{Table: registry.NewTable()}
	again := func(offset int64) Receipt { return Receipt{Offset: offset, Timestamp: 1000 + offset, Duplicate: true} }
	for _, step := range []struct {
		name     string
		id       int64
		epoch    int16
		sequence int32
		records  int
		want     Receipt
		err      error
	}{
		{name: "first", id: 1, records: 2},
		{name: "retry", id: 1, records: 2, want: again(0)},
		{name: "same start, other length", id: 1, records: 1, err: ErrOutOfOrder},
		{name: "gap", id: 1, sequence: 3, records: 1, err: ErrOutOfOrder},
		{name: "second", id: 1, sequence: 2, records: 1, want: Receipt{Offset: 2}},
		{name: "third", id: 1, sequence: 3, records: 1, want: Receipt{Offset: 3}},
		{name: "fourth", id: 1, sequence: 4, records: 1, want: Receipt{Offset: 4}},
		{name: "fifth", id: 1, sequence: 5, records: 1, want: Receipt{Offset: 5}},
		{name: "retry of the fifth last", id: 1, records: 2, want: again(0)},
		{name: "sixth", id: 1, sequence: 6, records: 1, want: Receipt{Offset: 6}},
		{name: "retry of the sixth last", id: 1, records: 2, err: ErrOutOfOrder},
		{name: "a new epoch wants 0", id: 1, epoch: 1, sequence: 7, records: 1, err: ErrOutOfOrder},
		{name: "a new epoch is no retry", id: 1, epoch: 1, records: 2, want: Receipt{Offset: 7}},
		{name: "nor has it the old one's batches", id: 1, epoch: 1, sequence: 6, records: 1, err: ErrOutOfOrder},
		{name: "an old epoch, even as a retry", id: 1, sequence: 6, records: 1, err: ErrFenced},
		{name: "a stranger starts anywhere", id: 2, epoch: 4, sequence: math.MaxInt32 - 1, records: 3, want: Receipt{Offset: 9}},
		{name: "sequences wrap", id: 2, epoch: 4, sequence: 1, records: 1, want: Receipt{Offset: 12}},
		{name: "retry across the wrap", id: 2, epoch: 4, sequence: math.MaxInt32 - 1, records: 3, want: again(9)},
	} {
		got, err := l.send(step.id, step.epoch, step.sequence, step.records)
		require.ErrorIs(t, err, step.err, step.name)
		require.Equal(t, step.want, got, step.name)
	}
}

func TestTheLimitNeverForgetsAProducerThatMayRetry(t *testing.T) {
	registry, now := newRegistry(3)
	a, b := log{Table: registry.NewTable()}, log{Table: registry.NewTable()}
	send := func(l *log, id int64, sequence int32) bool {
		receipt, err := l.send(id, 0, sequence, 1)
		require.NoError(t, err)
		return receipt.Duplicate
	}
	send(&a, 1, 0)
	send(&a, 2, 0)
	send(&b, 1, 0)
	*now = now.Add(minIdle - time.Minute)
	_, err := b.send(3, 0, 0, 1)
	require.ErrorIs(t, err, fault.OverLimit)
	require.True(t, send(&a, 2, 0))
	require.False(t, send(&b, 1, 1))

	*now = now.Add(time.Minute)
	require.False(t, send(&b, 3, 0), "the idle ones of another partition make room")
	require.True(t, send(&b, 1, 1))
	require.Equal(t, 2, registry.count)
	b.Close()
	require.Zero(t, registry.count)
}

func TestAnIdleProducerExpires(t *testing.T) {
	registry, now := newRegistry(Max)
	l := log{Table: registry.NewTable()}
	_, err := l.send(1, 5, 0, 1)
	require.NoError(t, err)
	*now = now.Add(day - time.Millisecond)
	_, err = l.send(1, 0, 9, 1)
	require.ErrorIs(t, err, ErrFenced)
	*now = now.Add(time.Millisecond)
	_, err = l.send(1, 0, 9, 1)
	require.NoError(t, err)
	*now = now.Add(day)
	snapshot := l.Snapshot(l.end)
	require.True(t, snapshot.Empty())
}

func TestAReplayKeepsTheNewestWithinTheLimit(t *testing.T) {
	registry, _ := newRegistry(10)
	table := registry.NewTable()
	var builder batch.Builder
	for id := range int64(100) {
		builder.Reset(batch.Shape{}, id)
		builder.Add(&batch.Record{})
		b := batch.Batch(builder.Finish().Data)
		b.SetProducer(id, 0, 0)
		table.Add(b)
		require.LessOrEqual(t, registry.count, 11)
	}
	require.Contains(t, table.producers, int64(95))
}
