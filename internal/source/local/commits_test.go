package local

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

func (r *fixture) storeCommit(group string, partition int, offset int64, metadata string) error {
	commit := source.Commit{Group: group, Topic: "orders", Partition: partition, Offset: offset, Metadata: metadata}
	return r.StoreCommits(r.t.Context(), []source.Commit{commit})
}

// described gives a group's commits as PARTITION:OFFSET:METADATA.
func (r *fixture) described(group string) string {
	r.t.Helper()
	commits, _, err := r.topic("orders").GroupCommits(r.t.Context(), group, nil)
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
	fsys = fsys.PowerCut(0)
	r = newFixture(t, fsys)
	listed, err := r.topic("orders").GroupNames(t.Context())
	require.NoError(t, err)
	require.Equal(t, names, listed)
	for _, name := range names {
		require.Equal(t, "0:1:m", r.described(name))
		require.NoError(t, r.storeCommit(name, 0, source.NoCommit, ""))
	}
	require.Empty(t, must(newFixture(t, fsys.PowerCut(0)).Groups(t.Context())))
}

func TestACommitAcrossTopicsIsWholeOrAbsentAfterACrashAtEveryStep(t *testing.T) {
	fsys := disktest.New()
	r := newOrders(t, fsys)
	r.stopJobs()
	r.create("refunds")
	commit := func(n int) {
		metadata := fmt.Sprint(n, strings.Repeat("x", 700)) // so that a commit spans sectors
		require.NoError(t, r.StoreCommits(t.Context(), []source.Commit{
			{Group: "g", Topic: "orders", Offset: int64(n), Metadata: metadata}, {Group: "g", Topic: "refunds", Metadata: metadata},
		}))
	}
	commit(0)
	seen := map[int64]bool{}
	for _, crashed := range crashesDuring(fsys, 4, func() {
		commit(1)
		commit(2)
		require.NoError(t, r.state.log.Compact())
		commit(3)
		require.NoError(t, r.state.Sync())
	}) {
		commits := must(groups.Of(newFixture(t, crashed)).Commits(t.Context(), nil))
		require.Len(t, commits, 2)
		require.Equal(t, commits[0].Metadata, commits[1].Metadata)
		require.Equal(t, fmt.Sprint(commits[0].Offset), commits[0].Metadata[:1])
		seen[commits[0].Offset] = true
	}
	require.Len(t, seen, 4)

	require.NoError(t, source.SetNextOffsets(t.Context(), r.topic("orders"), "g", map[int]int64{0: 3}))
	require.Equal(t, "0:3:", newFixture(t, fsys.Killed()).described("g"), "a commit through a file has no metadata")
}

func TestTheStateLogStaysSmallAndAFollowerKeepsUp(t *testing.T) {
	fsys := disktest.New()
	r := newOrders(t, fsys)
	follower := newFollower(t, fsys)
	for n := range 3000 {
		require.NoError(t, r.storeCommit(fmt.Sprint("g", n%10), 0, int64(n%4), fmt.Sprintf("%04000d", n)))
		if n%700 == 0 {
			require.Equal(t, r.described("g0"), follower.described("g0"))
		}
	}
	eventually(t, "a compaction", func() bool {
		size, _ := r.state.log.Sizes()
		return size < 2*stateSlack
	})
	require.NoError(t, r.Close())
	require.Less(t, fsys.Killed().UsedBytes(), int64(maxReserveBytes+256<<10))
	require.Equal(t, fmt.Sprintf("0:3:%04000d", 2999), follower.described("g9"))
}

func TestATopicDoesNotInheritTheGroupsOfOneThatWasRemovedByHand(t *testing.T) {
	fsys := disktest.New()
	r := newOrders(t, fsys)
	require.NoError(t, errors.Join(r.storeCommit("g", 0, 3, ""), r.Close()))
	require.NoError(t, errors.Join(fsys.Remove(r.path("orders.topic")), disk.RemoveTree(fsys, r.path("orders-0")), disk.RemoveTree(fsys, r.path("orders-1"))))
	r = newFixture(t, fsys)
	require.Empty(t, must(r.Groups(t.Context())))
	require.Empty(t, must(r.create("orders").GroupNames(t.Context())))
}

func TestCommitsWithMetadataGoOnOnAFullDisk(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys)
	topic := r.create("t")
	commit := func(n int) error {
		return r.StoreCommits(t.Context(), []source.Commit{{Group: "g", Topic: "t", Metadata: fmt.Sprintf("%0100d", n)}})
	}
	require.NoError(t, commit(0))
	fsys.SetCapacity(fsys.UsedBytes())
	for n := range 5000 { // more than the reserve could hold
		require.NoError(t, commit(n))
	}
	commits, _, err := topic.GroupCommits(t.Context(), "g", nil)
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintf("%0100d", 4999), commits[0].Metadata)
}

func TestNewGroupsCannotUseUpTheRoomForFreeingAFullDisk(t *testing.T) {
	fsys := disktest.New()
	r := newOrders(t, fsys)
	fsys.SetCapacity(fsys.UsedBytes())
	var err error
	for n := 0; n < 10_000 && err == nil; n++ {
		err = r.storeCommit(fmt.Sprint(n), 0, 0, strings.Repeat("x", 1000))
	}
	require.ErrorIs(t, err, fault.NoSpace)
	require.NoError(t, r.topic("orders").Partition(0).DeleteBefore(t.Context(), 3))
	require.NoError(t, r.DeleteTopic(t.Context(), "orders"))
}
