package local

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/source"
)

func (r *fixture) commits(name, group string) []int64 {
	r.t.Helper()
	offsets, err := source.NextOffsets(r.t.Context(), r.topic(name), group)
	require.NoError(r.t, err)
	return offsets
}

func TestCommitCostsOneWrite(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys, "num.partitions=100")
	orders := r.create("orders")
	require.NoError(t, orders.CreateGroup(t.Context(), "g", make([]int64, 100)))
	require.NoError(t, source.SetNextOffsets(t.Context(), orders, "g", map[int]int64{0: 1}))
	var ops []string
	fsys.Hook(func(op disktest.Op) error {
		if !strings.HasSuffix(op.Path, "watermarks") { // a real disk maps that file
			ops = append(ops, op.Name)
		}
		return nil
	})
	require.NoError(t, source.SetNextOffsets(t.Context(), orders, "g", map[int]int64{70: 2, 99: 3}))
	fsys.Hook(nil)
	require.Equal(t, []string{"write"}, ops)
}

func TestCommitsCoverPartitionsAddedLater(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys)
	orders := r.create("orders")
	require.NoError(t, orders.CreateGroup(t.Context(), "g", []int64{0}))
	require.NoError(t, orders.Grow(t.Context(), 200))
	want := append([]int64{0}, slices.Repeat([]int64{source.NoCommit}, 199)...)
	require.Equal(t, want, r.commits("orders", "g"))
	for _, partitions := range [][]int{{0, 199}, {62, 63, 126}} {
		changes := map[int]int64{}
		for _, number := range partitions {
			r.append(orders, number, "a=1")
			want[number], changes[number] = 1, 1
		}
		require.NoError(t, source.SetNextOffsets(t.Context(), orders, "g", changes))
		require.Equal(t, want, newFixture(t, fsys.Killed()).commits("orders", "g"))
	}
}

func TestFlushMessagesMakesCommitsDurable(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys, "flush.messages=2")
	orders := r.create("orders")
	r.append(orders, 0, "a=1", "b=2")
	require.NoError(t, orders.CreateGroup(t.Context(), "g", []int64{0}))
	for next, durable := range []int64{0, 2} {
		require.NoError(t, source.SetNextOffsets(t.Context(), orders, "g", map[int]int64{0: int64(next + 1)}))
		require.Equal(t, []int64{durable}, newFixture(t, fsys.PowerCut(0)).commits("orders", "g"))
	}
}

func TestCommitPastTheEndIsLoweredDurablyAndReported(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys)
	orders := r.create("orders")
	r.append(orders, 0, "a=1")
	require.NoError(t, orders.Partition(0).Sync(t.Context()))
	r.append(orders, 0, "b=2", "c=3")
	require.NoError(t, orders.CreateGroup(t.Context(), "g", []int64{3}))

	fsys = fsys.PowerCut(0)
	r = newFixture(t, fsys)
	require.Contains(t, r.reports.String(), "the group g stood at 3, past the log's end, and was lowered to 1")
	r.append(r.topic("orders"), 0, "d=4", "e=5", "f=6")
	require.NoError(t, r.topic("orders").Partition(0).Sync(t.Context()))
	require.Equal(t, []int64{1}, newFixture(t, fsys.PowerCut(0)).commits("orders", "g"))
}
