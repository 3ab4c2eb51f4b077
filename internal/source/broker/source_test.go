package broker

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/segment"
)

func TestTopicsAreThePartitionFolders(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	for _, name := range []string{"orders-0", "orders-2", "a-b-0", "gone-0.1f-delete", "backup-20261225", offsetsTopic + "-0"} {
		f.write(name, 0)
	}
	s := f.open()
	names, err := s.Topics(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"a-b", "orders"}, names)

	orders := f.topic(s, "orders")
	assert.Equal(t, 3, orders.Info().Partitions)
	assert.Equal(t, map[int]bool{1: true}, orders.Info().Absent)
	assert.Contains(t, f.log.String(), "of at least 3 partitions, these are not here")
	assert.ErrorIs(t, s.DeleteTopic(t.Context(), "orders"), fault.ReadOnly)
}

func TestGapsAndDeletedRecordsAreNotShown(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	f.write("t-0", 0, plain(0, "a", "b"), plain(5, "c"))
	f.write("t-0", 9, plain(9, "d"))
	f.put("log-start-offset-checkpoint", []byte("0\n1\nt 0 1\n"))
	topic := f.topic(f.open(), "t")
	assert.Equal(t, "1:b 5:c 9:d", f.read(topic))

	offset, found, err := topic.Partition(0).OffsetForTime(t.Context(), 1006)
	require.NoError(t, err)
	assert.True(t, found)
	assert.EqualValues(t, 9, offset)

	text, err := topic.Partition(0).OpenRange(t.Context(), 0, source.NoEnd, batch.Lines())
	require.NoError(t, err)
	defer text.Close()
	_, size, err := text.Grow(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, len("b\nc\nd\n"), size)
}

func TestTransactionsShowAsTheSettingsSay(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	f.write("t-0", 0,
		inTransaction(0, 7, "aborted"), inTransaction(1, 8, "committed"), control(2, 7, abortMarker), control(3, 8, commitMarker),
		inTransaction(4, 9, "open"), plain(5, "later"))
	for override, want := range map[string]string{
		"isolation.level=read_uncommitted": "0:aborted 1:committed 4:open 5:later",
		"open.transactions=abort":          "1:committed 5:later",
	} {
		assert.Equal(t, want, f.read(f.topic(f.open(override), "t")), override)
	}

	topic := f.topic(f.open(), "t")
	assert.Equal(t, "1:committed", f.read(topic))
	assert.Contains(t, f.log.String(), "a transaction that is open since offset 4")
	f.write("t-0", 0, control(6, 9, commitMarker))
	assert.Equal(t, "1:committed 4:open 5:later", f.read(topic))
}

func TestASwapFileCountsOnceTheCleanerHasFinishedIt(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	f.write("t-0", 0, plain(0, "a"))
	f.write("t-0", 1, plain(1, "b", "c"))
	f.write("t-0", 3, plain(3, "d"))
	f.put(logName("t-0", 0)+".swap", plain(2, "c"))
	unfinished := "t-0/00000000000000000000.index.cleaned"
	f.put(unfinished, nil)
	assert.Equal(t, "0:a 1:b 2:c 3:d", f.read(f.topic(f.open(), "t")))

	require.NoError(t, os.Remove(filepath.Join(f.dir, unfinished)))
	assert.Equal(t, "2:c 3:d", f.read(f.topic(f.open(), "t")))
}

func TestARunningBrokerIsFollowed(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	first, second := plain(0, "a"), plain(1, "b")
	f.write("t-0", 0, first, second[:20])
	s := f.open()
	topic := f.topic(s, "t")
	assert.Equal(t, "0:a", f.read(topic))
	f.write("t-0", 0, second[20:])
	assert.Equal(t, "0:a 1:b", f.read(topic))

	// A truncation that leaves the file's size as it was.
	before, err := topic.Partition(0).Part(t.Context(), 0)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(filepath.Join(f.dir, logName("t-0", 0)), int64(len(first))))
	f.write("t-0", 0, plain(1, "B"))
	assert.Equal(t, "0:a 1:B", f.read(topic))
	after, err := topic.Partition(0).Part(t.Context(), 0)
	require.NoError(t, err)
	assert.NotEqual(t, before.Version, after.Version)

	f.write("t-0", 2, plain(2, "c"))
	assert.Equal(t, "0:a 1:B 2:c", f.read(topic))

	require.NoError(t, os.Rename(filepath.Join(f.dir, "t-0"), filepath.Join(f.dir, "t-0.1f-delete")))
	_, _, err = topic.Partition(0).Bounds(t.Context())
	require.ErrorIs(t, err, fault.Stale)
	_, err = s.Topic(t.Context(), "t")
	assert.ErrorIs(t, err, fault.NotFound)
}

func TestCheckNamesDamage(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	bad := plain(1, "b")
	bad[len(bad)-2] ^= 1
	f.write("t-0", 0, plain(0, "a"), bad, plain(2, "c"))
	var problems []error
	checker := segment.Checker{Progress: func(int64) {}, Problem: func(err error) { problems = append(problems, err) }}
	require.NoError(t, Check(t.Context(), []string{f.dir}, segment.NewPool(disk.OS{}, 4), checker))
	require.Len(t, problems, 1)
	assert.ErrorContains(t, problems[0], "offsets 1-1")
}

// commitOf is a record of __consumer_offsets. A negative offset makes it a tombstone.
func commitOf(group string, partition int32, offset int64) kmsg.Record {
	rec := kmsg.Record{Key: (&kmsg.OffsetCommitKey{Version: 1, Group: group, Topic: "t", Partition: partition}).AppendTo(nil)}
	if offset >= 0 {
		rec.Value = (&kmsg.OffsetCommitValue{Version: 3, Offset: offset}).AppendTo(nil)
	}
	return rec
}

func TestGroupsAreReplayedFromTheOffsetsLog(t *testing.T) {
	t.Parallel()
	const log = offsetsTopic + "-0"
	f := newFolder(t)
	f.write("t-0", 0)
	f.write("t-1", 0)
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: []int32{1, 0}}}}
	joined := kmsg.GroupMetadataValue{Version: 3, ProtocolType: "consumer", Members: []kmsg.GroupMetadataValueMember{
		{MemberID: "m", ClientID: "c", ClientHost: "/h", Assignment: assignment.AppendTo(nil)},
	}}
	f.write(log, 0,
		encode(0, -1, 0, commitOf("g", 0, 5), commitOf("gone", 0, 1), commitOf("g", 0, 6), commitOf("gone", 0, -1)),
		encode(4, -1, 0, kmsg.Record{Key: (&kmsg.GroupMetadataKey{Version: 2, Group: "g"}).AppendTo(nil), Value: joined.AppendTo(nil)}),
		encode(5, 7, transactional, commitOf("g", 0, 99)), control(6, 7, abortMarker),
		encode(7, 8, transactional, commitOf("g", 1, 3)))
	s := f.open()
	offsets := func() []int64 {
		found, err := source.NextOffsets(t.Context(), f.topic(s, "t"), "g")
		require.NoError(t, err)
		return found
	}
	assert.Equal(t, []int64{6, source.NoCommit}, offsets())
	f.write(log, 8, control(8, 8, commitMarker))
	assert.Equal(t, []int64{6, 3}, offsets())

	names, err := s.Groups(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"g"}, names)
	group, err := s.Members(t.Context(), "g")
	require.NoError(t, err)
	assert.Equal(t, []source.Member{{ID: "m", ClientID: "c", Host: "/h", Assignment: map[string][]int32{"t": {0, 1}}}}, group.Members)

	// A record that cannot be decoded is reported, and costs no other.
	f.write(log, 8, encode(9, -1, 0, kmsg.Record{Key: []byte{0, 1, 0}}, commitOf("g", 0, 7)))
	assert.Equal(t, []int64{7, 3}, offsets())
	assert.Contains(t, f.log.String(), "the record at offset 9 cannot be decoded")
}
