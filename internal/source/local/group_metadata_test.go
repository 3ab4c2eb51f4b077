package local

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/source"
)

func (r *fixture) storeCommit(group string, partition int, offset int64, metadata string) error {
	commit := source.Commit{Partition: partition, Offset: offset, Metadata: metadata}
	return r.topic("orders").StoreCommits(r.t.Context(), group, []source.Commit{commit})
}

// described gives a group's commits as PARTITION:OFFSET:METADATA.
func (r *fixture) described(group string) string {
	r.t.Helper()
	commits, err := r.topic("orders").GroupCommits(r.t.Context(), group)
	require.NoError(r.t, err)
	var each []string
	for _, c := range commits {
		each = append(each, fmt.Sprintf("%d:%d:%s", c.Partition, c.Offset, c.Metadata))
	}
	return strings.Join(each, " ")
}

func newOrders(t *testing.T, fsys disk.FS) *fixture {
	r := newFixture(t, fsys, "num.partitions=2")
	orders := r.create("orders")
	r.append(orders, 0, "a=1", "b=2", "c=3")
	require.NoError(t, orders.Partition(0).Sync(t.Context()))
	return r
}

func TestAnyNameIsStored(t *testing.T) {
	fsys := disktest.New()
	r := newOrders(t, fsys)
	names := []string{"%41", "%~x", "..", "../../up", "A", "a b\x00\n", strings.Repeat("x", 249), strings.Repeat("é/", 100)}
	for _, name := range names {
		require.NoError(t, r.storeCommit(name, 0, 1, "m"))
	}
	r = newFixture(t, fsys.PowerCut(0))
	listed, err := r.topic("orders").GroupNames(t.Context())
	require.NoError(t, err)
	require.Equal(t, names, listed)
	for _, name := range names {
		require.Equal(t, "0:1:m", r.described(name))
		require.NoError(t, r.storeCommit(name, 0, source.NoCommit, ""))
	}
	left, err := r.disk.ReadDir(r.topic("orders").dir)
	require.NoError(t, err)
	for _, entry := range left {
		require.NotRegexp(t, `\.(group|meta|name)$`, entry.Name())
	}
}

func TestAKillNeverPairsAnOffsetWithOtherMetadata(t *testing.T) {
	fsys := disktest.New()
	r := newOrders(t, fsys)
	require.NoError(t, r.storeCommit("g", 0, 0, ""))
	before := "0:0:"
	big := strings.Repeat("x", 4000)
	steps := []source.Commit{{Offset: 1, Metadata: "a"}, {Offset: 2}, {Offset: 1}, {Offset: 1, Metadata: "b"}}
	for i := range 80 { // enough for a rewrite
		steps = append(steps, source.Commit{Offset: int64(i % 4), Metadata: fmt.Sprint(i, big)})
	}
	for _, step := range steps {
		var images []*disktest.FS
		fsys.Hook(func(disktest.Op) error { images = append(images, fsys.Killed()); return nil })
		require.NoError(t, r.storeCommit("g", 0, step.Offset, step.Metadata))
		fsys.Hook(nil)
		after := fmt.Sprintf("0:%d:%s", step.Offset, step.Metadata)
		for _, image := range images {
			require.Contains(t, []string{before, after}, newFixture(t, image).described("g"))
		}
		require.Equal(t, after, newFixture(t, fsys.Killed()).described("g"))
		before = after
	}
	require.Less(t, r.topic("orders").byName["g"].metadata.size, int64(40*len(big)))

	require.NoError(t, r.topic("orders").SyncGroup(t.Context(), "g"))
	require.Equal(t, before, newFixture(t, fsys.PowerCut(0)).described("g"))
	require.NoError(t, r.topic("orders").SetGroupOffsets(t.Context(), "g", map[int]int64{0: 3}))
	require.Equal(t, "0:3:", newFixture(t, fsys.Killed()).described("g"))
}

func TestTheFirstReleasesPaddingIsNoCommit(t *testing.T) {
	fsys := disktest.New()
	r := newOrders(t, fsys)
	padded := make([]int64, offsetsPerBlock)
	padded[0] = 2
	require.NoError(t, disk.EnsureDir(fsys, r.topic("orders").dir))
	require.NoError(t, disk.WriteAtomic(fsys, r.topic("orders").dir+"/old.group", encodeGroup(padded)))
	fsys = fsys.Killed()
	require.NoError(t, newFixture(t, fsys).topic("orders").Grow(t.Context(), 3))
	require.Equal(t, []int64{2, 0, source.NoCommit}, newFixture(t, fsys.Killed()).commits("orders", "old"))
}

func FuzzCommitMetadata(f *testing.F) {
	f.Add(appendEntry(appendEntry(nil, 1, 7, "old"), 1, 7, "new"))
	f.Fuzz(func(t *testing.T, content []byte) {
		for partition, text := range decodeMetadata(content, []int64{0, 7}) {
			require.Less(t, partition, 2)
			require.Contains(t, string(content), text)
		}
	})
}

func TestCommitsWithMetadataGoOnOnAFullDisk(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys)
	topic := r.create("t")
	commit := func(n int) error {
		return topic.StoreCommits(t.Context(), "g", []source.Commit{{Group: "g", Topic: "t", Metadata: fmt.Sprintf("%0100d", n)}})
	}
	require.NoError(t, commit(0))
	fsys.SetCapacity(fsys.UsedBytes())
	for n := range 5000 { // more than the reserve could hold
		require.NoError(t, commit(n))
	}
	commits, err := topic.GroupCommits(t.Context(), "g")
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintf("%0100d", 4999), commits[0].Metadata)
}
