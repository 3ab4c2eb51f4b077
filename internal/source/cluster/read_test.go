package cluster

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

func TestAReadGoesOnThroughTrouble(t *testing.T) {
	f := newFake(t, 1)
	f.append(0, "a", "b")
	for _, trouble := range []func(){
		func() { f.loseNextAnswerTo(kmsg.Fetch) },
		func() { f.loseNextAnswerTo(kmsg.ListOffsets) },
		func() { f.moveLeader(0) },
		func() { f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.KafkaStorageError, Count: 3}) },
	} {
		trouble()
		assert.Equal(t, []string{"a", "b"}, f.values(0))
	}
}

func TestAReadThatCannotSucceedSaysWhy(t *testing.T) {
	f := newFake(t, 1)
	f.connect("default.api.timeout.ms=1s")
	f.append(0, "a")
	scanner, err := f.topic.partition(0).Stream(f.ctx, 0, nil)
	require.NoError(t, err)
	defer scanner.Close()
	for refusal, kind := range map[*kerr.Error]fault.Kind{
		kerr.TopicAuthorizationFailed: fault.Denied, kerr.OffsetOutOfRange: fault.Stale,
		kerr.CorruptMessage: fault.Damaged, kerr.KafkaStorageError: fault.Timeout,
	} {
		trouble := f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: refusal, Count: -1})
		_, err := f.drain(scanner)
		assert.ErrorIs(t, err, kind)
		trouble.Remove()
	}
	values, err := f.drain(scanner)
	require.NoError(t, err)
	assert.Equal(t, []string{"a"}, values, "the scanner has kept its place")
}

func TestOnlyCommittedRecordsAreRead(t *testing.T) {
	f := newFake(t, 1)
	client := f.other(kgo.TransactionalID("x"))
	for value, end := range map[string]kgo.TransactionEndTry{"aborted": kgo.TryAbort, "committed": kgo.TryCommit} {
		require.NoError(t, client.BeginTransaction())
		f.produce(client, 0, value)
		require.NoError(t, client.EndTransaction(f.ctx, end))
	}
	require.NoError(t, client.BeginTransaction())
	f.produce(client, 0, "open")
	assert.Equal(t, []string{"committed"}, f.values(0))
	assert.Equal(t, [2]int64{0, 4}, f.bounds(f.ctx, 0))
}

func TestReadersAtTheEndAreWoken(t *testing.T) {
	f := newFake(t, 1)
	f.append(0, "old")
	p, wake, client := f.topic.partition(0), make(chan struct{}, 1), f.other()
	scanner, err := p.Stream(f.ctx, 1, wake)
	require.NoError(t, err)
	for _, value := range []string{"a", "b"} {
		values, err := f.drain(scanner)
		require.Empty(t, values, err)
		f.produce(client, 0, value)
		for len(values) == 0 {
			f.await(wake)
			values, err = f.drain(scanner)
			require.NoError(t, err)
		}
		assert.Equal(t, []string{value}, values)
	}
	scanner.Close()

	wake = make(chan struct{}, 1)
	defer p.Watch(wake)()
	f.produce(client, 0, "c")
	f.await(wake)
	assert.EqualValues(t, 4, p.end())
}

func TestARangeKeepsItsPositionsAndGrows(t *testing.T) {
	f := newFake(t, 1)
	f.append(0, "a", "bb", "ccc")
	r, err := f.topic.partition(0).OpenRange(f.ctx, 1, source.NoEnd, batch.Lines())
	require.NoError(t, err)
	defer r.Close()
	grow := func() [2]int64 {
		end, size, err := r.Grow(f.ctx)
		require.NoError(t, err)
		return [2]int64{end, size}
	}
	assert.Equal(t, [2]int64{3, int64(len("bb\nccc\n"))}, grow())
	f.produce(f.other(), 0, "dddd")
	require.NoError(t, f.DeleteRecords("t", 0, 3))
	assert.Equal(t, [2]int64{4, int64(len("bb\nccc\ndddd\n"))}, grow())
	assert.False(t, r.Current())

	offset, start, err := r.RecordAt(f.ctx, 5)
	require.NoError(t, err)
	assert.Equal(t, [2]int64{2, 3}, [2]int64{offset, start})
	scanner := r.Scan(1)
	defer scanner.Close()
	values, err := f.drain(scanner)
	require.NoError(t, err)
	assert.Equal(t, []string{"bb", "ccc", "dddd"}, values)

	require.NoError(t, f.DeleteTopic("t"))
	require.NoError(t, f.CreateTopic("t", 1, nil))
	_, _, err = r.Grow(f.ctx)
	assert.ErrorIs(t, err, fault.Stale, "the topic was made anew")
}

func TestTimesAndStatus(t *testing.T) {
	for name, versions := range map[string]*kversion.Versions{"new": kversion.Stable(), "before 3.0": kversion.V2_8_0()} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t, 1, kfake.MaxVersions(versions))
			for _, timestamp := range []int64{100, 200, 300} {
				require.NoError(t, f.write(0, oneBatch(timestamp, "a")).Err)
			}
			p := f.topic.partition(0)
			for timestamp, want := range map[int64]int64{-5: 0, 100: 0, 101: 1, 300: 2, 301: 3} {
				offset, found, err := p.OffsetForTime(f.ctx, timestamp)
				require.NoError(t, err)
				assert.Equal(t, want, offset, timestamp)
				assert.Equal(t, want < 3, found, timestamp)
			}
			status, err := p.Status(f.ctx)
			require.NoError(t, err)
			assert.Equal(t, f.LeaderFor("t", 0), status.Replication.Leader)
			status.Replication = nil
			assert.Equal(t, source.Status{
				EndOffset: 3, StableOffset: 3, Segments: unknown, Bytes: f.PartitionInfo("t", 0).NumBytes, FirstTimestamp: 100, LastTimestamp: 300,
			}, status)
		})
	}
}

func TestAnEstimateFollowsTheLog(t *testing.T) {
	f := newFake(t, 1)
	estimate := func() int64 {
		bytes, err := f.topic.partition(0).EstimateBytes(source.AsOfNow(f.ctx), 0, source.NoEnd)
		require.NoError(t, err)
		return bytes
	}
	assert.Zero(t, estimate())
	f.produce(f.other(), 0, "another client's")
	assert.Equal(t, f.PartitionInfo("t", 0).NumBytes, estimate(), "an empty log is asked about again at once")
	f.append(0, "our own")
	f.bounds(f.ctx, 0)
	assert.Equal(t, f.PartitionInfo("t", 0).NumBytes, estimate())
}

func TestARequestSeesAllThatCameBeforeItInFewRoundTrips(t *testing.T) {
	const partitions = 50
	f := newFake(t, partitions)
	client := f.other()
	requests := f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Observe: true, Count: -1})
	for end := int64(1); end <= 2; end++ {
		f.produce(client, partitions-1, "a")
		ctx, before := source.AsOfNow(f.ctx), requests.Hits()
		for number := range 3 * partitions {
			f.bounds(ctx, number%partitions)
		}
		assert.Equal(t, [2]int64{0, end}, f.bounds(ctx, partitions-1))
		assert.LessOrEqual(t, requests.Hits()-before, 2+2*3, "two for the first partition, and two for each leader")
	}
}

func TestARequestSeesItsOwnChanges(t *testing.T) {
	f := newFake(t, 1)
	ctx := source.AsOfNow(f.ctx)
	assert.Equal(t, [2]int64{0, 0}, f.bounds(ctx, 0))
	f.append(0, "a", "b")
	assert.Equal(t, [2]int64{0, 2}, f.bounds(ctx, 0))
	require.NoError(t, f.topic.partition(0).DeleteBefore(ctx, 1))
	assert.Equal(t, [2]int64{1, 2}, f.bounds(ctx, 0))
}

// Before Kafka 2.8 a topic has no id, so one that is made anew looks like a log that has lost its records.
func TestLostRecordsEndTheirReaders(t *testing.T) {
	for name, replacement := range map[string][]string{"a shorter log": {"x"}, "other records at the same offsets": {"x", "y", "z"}} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t, 1, kfake.MaxVersions(kversion.V2_7_0()))
			f.append(0, "a", "b")
			p := f.topic.partition(0)
			r, err := p.OpenRange(f.ctx, 0, source.NoEnd, batch.Lines())
			require.NoError(t, err)
			defer r.Close()
			_, _, err = r.Grow(f.ctx)
			require.NoError(t, err)
			scanner, err := p.Stream(f.ctx, 0, nil)
			require.NoError(t, err)
			defer scanner.Close()
			_, err = f.drain(scanner)
			require.NoError(t, err)

			require.NoError(t, f.DeleteTopic("t"))
			require.NoError(t, f.CreateTopic("t", 1, nil))
			f.produce(f.other(), 0, replacement...)
			f.moveLeader(0)
			_, err = f.drain(scanner)
			assert.ErrorContains(t, err, "the cluster has lost")
			_, _, err = r.Grow(f.ctx)
			assert.ErrorIs(t, err, fault.Stale)
			assert.Equal(t, replacement, f.values(0))
		})
	}
}

func TestAListingDoesNotWaitForAnOfflinePartition(t *testing.T) {
	f := newFake(t, 2)
	require.NoError(t, f.MoveTopicPartition("t", 0, 0))
	require.NoError(t, f.MoveTopicPartition("t", 1, 1))
	f.append(0, "a")
	f.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
		f.KeepControl()
		if f.CurrentNode() == 1 {
			return nil, context.Canceled, true // any error closes the connection
		}
		return nil, nil, false
	})
	ctx, cancel := context.WithTimeout(f.ctx, 20*time.Second)
	defer cancel()
	for number, want := range []bool{false, true} {
		offline, err := f.topic.partition(number).Offline(ctx)
		require.NoError(t, err)
		assert.Equal(t, want, offline)
	}
	listed, err := f.source.ListBounds(ctx, nil)
	require.NoError(t, err)
	assert.Equal(t, source.Bounds{End: 1}, listed["t"][0])
	assert.ErrorIs(t, listed["t"][1].Err, fault.Timeout)
}

func TestALateAnswerDoesNotHideARequestsOwnAppend(t *testing.T) {
	f := newFake(t, 1)
	ctx, asked := source.AsOfNow(f.ctx), time.Now()
	f.bounds(ctx, 0)
	f.append(0, "a")
	f.topic.partition(0).setEnd(0, asked) // as the watcher does, when its answer arrives after the append's
	assert.Equal(t, [2]int64{0, 1}, f.bounds(ctx, 0))
}

func TestAReadDoesNotStopShortOfAnEndThatWasShown(t *testing.T) {
	f := newFake(t, 1, kfake.MaxVersions(kversion.V2_7_0()))
	f.produce(f.other(), 0, "a", "b", "c")
	end := f.bounds(f.ctx, 0)[1]
	require.NoError(t, f.DeleteTopic("t"))
	require.NoError(t, f.CreateTopic("t", 1, nil))
	f.produce(f.other(), 0, "a")
	var last error
	for _, err := range source.Records(f.ctx, f.topic.partition(0), 0, end) {
		last = err
	}
	assert.ErrorIs(t, last, fault.Stale)
	assert.Equal(t, []string{"a"}, f.values(0), "a reader who names no end gets what there is")
}
