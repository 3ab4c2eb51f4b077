package local

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/source/local/state"
)

func TestInspectFindsAndRepairsWithoutDestroying(t *testing.T) {
	const meta = dataDir + "/orders.topic"
	valid := disktest.New()
	r := newFixture(t, valid, "num.partitions=2")
	orders := r.create("orders")
	older, err := disk.ReadFile(valid, meta)
	require.NoError(t, err)
	require.NoError(t, orders.Grow(t.Context(), 3))
	r.append(orders, 2, "a=1")
	require.NoError(t, orders.CreateGroup(t.Context(), "g", []int64{0, 0, 1}))
	require.NoError(t, r.Close())

	inspect := func(fsys disk.FS, repair bool) (problems []error) {
		require.NoError(t, inspect(inspection{disk: fsys, dir: dataDir, repair: repair, report: func(err error) { problems = append(problems, err) }}))
		return problems
	}
	require.Empty(t, inspect(valid, false))

	for name, spoil := range map[string]func(*disktest.FS) error{
		"one copy of the metadata": func(f *disktest.FS) error { return f.Flip(meta, 3, 1) },
		"all the metadata":         func(f *disktest.FS) error { return disk.WriteAtomic(f, meta, []byte("evidence")) },
		"no metadata":              func(f *disktest.FS) error { return f.Remove(meta) },
		"older metadata":           func(f *disktest.FS) error { return disk.WriteAtomic(f, meta, older) },
		"no folder":                func(f *disktest.FS) error { return f.Remove(dataDir + "/orders-1") },
		"no state log":             func(f *disktest.FS) error { return disk.RemoveTree(f, dataDir+"/"+state.FolderName) },
	} {
		t.Run(name, func(t *testing.T) {
			fsys := valid.Killed()
			require.NoError(t, spoil(fsys))
			spoilt := fsys.Files()
			require.Len(t, inspect(fsys, false), 1)
			require.Equal(t, spoilt, fsys.Files())
			require.Len(t, inspect(fsys, true), 1)
			require.Empty(t, inspect(fsys, false))
			if string(spoilt[meta]) == "evidence" {
				require.Equal(t, spoilt[meta], fsys.Files()[dataDir+"/orders.bad1"])
			}

			r := newFixture(t, fsys)
			r.advance(time.Hour)
			r.runRetention()
			require.Equal(t, map[int64]string{0: "a=1"}, r.read(r.topic("orders"), 2))
			require.Empty(t, r.reports.String())
		})
	}
}
