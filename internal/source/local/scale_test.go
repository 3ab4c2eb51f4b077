package local

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	allgroups "topicfs/internal/groups"
	"topicfs/internal/source"
)

// meteredFS counts the bytes and the names that are read.
type meteredFS struct {
	disk.FS
	read atomic.Int64
}

type meteredFile struct {
	disk.File
	read *atomic.Int64
}

func (f *meteredFS) Open(path string, mode disk.Mode) (disk.File, error) {
	file, err := f.FS.Open(path, mode)
	return meteredFile{file, &f.read}, err
}

func (f *meteredFS) ReadDir(path string) ([]fs.DirEntry, error) {
	entries, err := f.FS.ReadDir(path)
	for _, entry := range entries {
		f.read.Add(int64(256 + len(entry.Name())))
	}
	return entries, err
}

func (f meteredFile) ReadAt(p []byte, offset int64) (int, error) {
	f.read.Add(int64(len(p)))
	return f.File.ReadAt(p, offset)
}

// assertLinear takes a function that says what some work costs at a size.
func assertLinear(t *testing.T, size int, cost func(size int) float64) {
	t.Helper()
	small, large := cost(size), cost(10*size)
	t.Logf("%.0f at %d, and %.0f at %d", small, size, large, 10*size)
	assert.Less(t, large, 15*small)
}

func openFollower(t *testing.T, fsys disk.FS, dir string) *fixture {
	r := must(tryRig(t, dir, Options{Disk: fsys, Settings: mountSettings(t), ReadOnly: true}))
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func (r *fixture) topicsWithCommits(name string) (topics []string) {
	commits, err := allgroups.Of(r.Store).Commits(r.t.Context(), []string{name})
	require.NoError(r.t, err)
	for _, c := range commits {
		topics = append(topics, c.Topic)
	}
	return topics
}

func TestAGroupCostsNothingForOtherTopics(t *testing.T) {
	for _, follows := range []bool{false, true} {
		assertLinear(t, 20, func(count int) float64 {
			fsys := disktest.New()
			r := must(openStill(t, fsys, mountSettings(t)))
			for i := range count {
				require.NoError(t, r.create(fmt.Sprint("t", i)).CreateGroup(t.Context(), fmt.Sprint("g", i), []int64{0}))
			}
			if follows {
				r = openFollower(t, fsys, dataDir)
			}
			return testing.AllocsPerRun(1, func() {
				for i := range count {
					require.Equal(t, []string{fmt.Sprint("t", i)}, r.topicsWithCommits(fmt.Sprint("g", i)))
				}
			})
		})
	}
}

func TestAGroupIsFoundWhereverItComesAndGoes(t *testing.T) {
	dir, ctx := filepath.Join(t.TempDir(), "data"), t.Context()
	w := must(tryRig(t, dir, Options{Disk: disk.OS{}, Settings: mountSettings(t)}))
	a, b, c := w.create("a"), w.create("b"), w.create("c")
	follower := openFollower(t, disk.OS{}, dir)
	expect := func(topics ...string) {
		t.Helper()
		assert.Equal(t, topics, w.topicsWithCommits("g"))
		assert.Equal(t, topics, follower.topicsWithCommits("g"))
	}
	expect()
	require.NoError(t, a.CreateGroup(ctx, "g", []int64{0}))
	expect("a")
	require.NoError(t, w.StoreCommits(ctx, []source.Commit{{Group: "g", Topic: b.name}}))
	require.NoError(t, c.CreateGroup(ctx, "g", []int64{0}))

	expect("a", "b", "c")

	w.append(a, 0, "k=v")
	require.NoError(t, source.SetNextOffsets(ctx, a, "g", map[int]int64{0: 1}))
	assert.Equal(t, []int64{1}, must(source.NextOffsets(ctx, follower.topic("a"), "g")))

	require.NoError(t, a.DeleteGroup(ctx, "g"))
	require.NoError(t, w.DeleteTopic(ctx, "b"))
	w.create("b")
	expect("c")

	require.NoError(t, w.Close())
	w = must(tryRig(t, dir, Options{Disk: disk.OS{}, Settings: mountSettings(t), NoCleaning: true}))
	defer w.Close()
	expect("c")
}

func TestAFollowerReadsInProportionToTheGroups(t *testing.T) {
	assertLinear(t, 30, func(count int) float64 {
		fsys := disktest.New()
		topic := must(openStill(t, fsys, mountSettings(t))).create("t")
		for i := range count {
			require.NoError(t, topic.CreateGroup(t.Context(), fmt.Sprint(i), []int64{0}))
		}
		metered := &meteredFS{FS: fsys}
		commits := must(allgroups.Of(openFollower(t, metered, dataDir).Store).Commits(t.Context(), nil))
		require.Len(t, commits, count)
		return float64(metered.read.Load())
	})
}

func TestAFollowerReadsInProportionToTheSegments(t *testing.T) {
	assertLinear(t, 30, func(count int) float64 {
		fsys := disktest.New()
		w := must(openStill(t, fsys, mountSettings(t)))
		w.fillSegments("t", count)
		require.NoError(t, w.Close())
		metered := &meteredFS{FS: fsys}
		r := openFollower(t, metered, dataDir)
		require.Len(t, r.read(r.topic("t"), 0), 2*count)
		return float64(metered.read.Load())
	})
}

func TestWithoutCleaningOnlyTheLogsInUseAreOpened(t *testing.T) {
	fsys := disktest.New()
	w := must(openStill(t, fsys, mountSettings(t)))
	used := w.create("used")
	require.NoError(t, used.Grow(t.Context(), 3))
	w.append(w.create("other"), 0, "k=v")
	w.append(used, 2, "k=v")
	require.NoError(t, used.CreateGroup(t.Context(), "g", []int64{0, 5, 0}))
	require.NoError(t, w.Close())

	fsys.Hook(func(op disktest.Op) error {
		assert.False(t, strings.Contains(op.Path, "other-0") || strings.Contains(op.Path, "used-2"), "%s %s", op.Name, op.Path)
		return nil
	})
	r := must(tryRig(t, dataDir, Options{Disk: fsys, Settings: mountSettings(t), NoCleaning: true}))
	r.append(r.topic("used"), 1, "k=v")
	assert.Equal(t, []int64{0, 0, 0}, must(source.NextOffsets(t.Context(), r.topic("used"), "g")), "a commit past the end is lowered before an append")
	require.NoError(t, r.Close())
}
