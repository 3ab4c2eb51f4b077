package listener

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/disk/disktest"
)

// slowDisk lets no sync of a segment finish until release is called.
func slowDisk(t *testing.T, fsys *disktest.FS) (syncs *atomic.Int64, release func()) {
	syncs, released := new(atomic.Int64), make(chan struct{})
	fsys.Hook(func(op disktest.Op) error {
		if op.Name == "sync" && strings.HasSuffix(op.Path, ".log") {
			syncs.Add(1)
			<-released
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return syncs, release
}

func (f *fixture) endOf(topic string, partition int) int64 {
	found, err := f.engine.Topic(f.ctx(), topic)
	require.NoError(f.t, err)
	log, err := found.Partition(partition)
	require.NoError(f.t, err)
	_, end, err := log.Bounds(f.ctx())
	require.NoError(f.t, err)
	return end
}

func TestAPowerCutTakesNothingThatAcksAllAcknowledged(t *testing.T) {
	// The larger request is over maxUnsyncedBytes, and so is not left to the acker.
	for _, partitions := range []int{3, maxUnsyncedBytes / unsyncedEntryBytes} {
		fsys := disktest.New()
		f := newFixtureOn(t, fsys, fmt.Sprint("num.partitions=", partitions))
		f.createTopic("t", "segment.bytes=1024")
		w, request := f.dial(), produceRequest("t", nil)
		request.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, partitions)
		for i := range request.Topics[0].Partitions {
			request.Topics[0].Partitions[i] = kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: newBatch(nil, strings.Repeat("x", 400))}
		}
		const requests = 5
		for range requests {
			w.send(request)
		}
		for acknowledged := int64(1); acknowledged <= requests; acknowledged++ {
			answers := receive[*kmsg.ProduceResponse](w, request).Topics[0].Partitions
			after := &fixture{t: t, disk: fsys.PowerCut(uint64(acknowledged)), dir: f.dir, opts: f.opts, address: "127.0.0.1:0"}
			after.start()
			for i, answer := range answers {
				require.Zero(t, answer.ErrorCode)
				require.Equal(t, acknowledged-1, answer.BaseOffset)
				require.GreaterOrEqual(t, after.endOf("t", i), acknowledged)
			}
			after.stop()
		}
	}
}

func TestProducersAndPipelinedRequestsShareSyncs(t *testing.T) {
	fsys := disktest.New()
	f := newFixtureOn(t, fsys)
	f.createTopic("t")
	syncs, release := slowDisk(t, fsys)
	request, wires := produceRequest("t", newBatch(nil, "a")), []wire{f.dial(), f.dial(), f.dial()}
	const each = 20
	for _, w := range wires {
		for range each {
			w.send(request)
		}
		w.send(&kmsg.MetadataRequest{Version: 12})
	}
	require.Eventually(t, func() bool { return f.endOf("t", 0) == int64(each*len(wires)) }, patience, pollInterval)
	release()
	for _, w := range wires {
		last := int64(-1)
		for range each {
			offset := receive[*kmsg.ProduceResponse](w, request).Topics[0].Partitions[0].BaseOffset
			require.Greater(t, offset, last)
			last = offset
		}
		assert.Len(t, receive[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 12}).Topics, 1, "a later answer keeps its place")
	}
	assert.LessOrEqual(t, syncs.Load(), int64(2))
}

func TestOnlyAcksAllWaitsForTheDisk(t *testing.T) {
	fsys := disktest.New()
	f := newFixtureOn(t, fsys)
	f.createTopic("t")
	w := f.dial()
	id := ask[*kmsg.InitProducerIDResponse](w, &kmsg.InitProducerIDRequest{Version: 4}).ProducerID
	request := produceRequest("t", newBatch(func(b *kmsg.RecordBatch, _ []kmsg.Record) {
		b.ProducerID, b.ProducerEpoch, b.FirstSequence = id, 0, 0
	}, "a"))
	syncs, release := slowDisk(t, fsys)
	request.Acks = 1
	require.Zero(t, ask[*kmsg.ProduceResponse](w, request).Topics[0].Partitions[0].ErrorCode)
	require.Zero(t, syncs.Load())

	// The retry stores nothing, yet promises more than the first try did.
	request.Acks = acksAll
	w.send(request)
	require.Eventually(t, func() bool { return syncs.Load() == 1 }, patience, pollInterval)

	closed := make(chan error)
	go func() { closed <- f.server.Close() }()
	<-f.server.life.Done()
	release()
	answer := receive[*kmsg.ProduceResponse](w, request).Topics[0].Partitions[0]
	assert.Zero(t, answer.ErrorCode, "a server that is ending still answers what it has stored")
	assert.Zero(t, answer.BaseOffset)
	require.NoError(t, <-closed)
	require.NoError(t, f.engine.Close())
	f.start()
}

func TestAFailedSyncIsNeverAcknowledged(t *testing.T) {
	fsys := disktest.New()
	f := newFixtureOn(t, fsys, "num.partitions=2")
	f.createTopic("t")
	fsys.Hook(func(op disktest.Op) error {
		if op.Name == "sync" && strings.Contains(op.Path, "t-1/") {
			return syscall.EIO
		}
		return nil
	})
	request := produceRequest("t", newBatch(nil, "a"))
	request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: 1, Records: newBatch(nil, "b")})
	answers := ask[*kmsg.ProduceResponse](f.dial(), request).Topics[0].Partitions
	assert.Zero(t, answers[0].ErrorCode)
	assert.Equal(t, kerr.KafkaStorageError.Code, answers[1].ErrorCode)
	f.awaitLog("takes no writes")

	require.NoError(t, f.server.Close())
	require.Error(t, f.engine.Close())
	fsys.Hook(nil)
	f.start()
	assert.EqualValues(t, 1, f.server.leaderEpoch, "consumers may have read what the disk dropped")
}
