package cluster

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

var produceRequests = []kmsg.Key{kmsg.Produce}

func TestAppendsAreReadBackInOrder(t *testing.T) {
	f := newFake(t, 2)
	assert.Equal(t, []int64{0, 0, 2}, []int64{f.append(0, "a", "b"), f.append(1, "x"), f.append(0, "c")})
	assert.Equal(t, []string{"a", "b", "c"}, f.values(0))
	assert.Equal(t, []string{"x"}, f.values(1))
}

func TestAnAppendIsStoredOnceWhateverGoesWrongOnTheWay(t *testing.T) {
	answer := func(refusal *kerr.Error) func(*fake) {
		return func(f *fake) { f.Fault(kfake.Fault{Keys: produceRequests, Err: refusal, Count: 2}) }
	}
	for name, trouble := range map[string]func(*fake){
		"a lost answer":           func(f *fake) { f.loseNextAnswerTo(kmsg.Produce) },
		"a leader's move":         func(f *fake) { f.moveLeader(0) },
		"too few replicas":        answer(kerr.NotEnoughReplicas),
		"a timeout after storing": answer(kerr.RequestTimedOut),
		"a forgotten producer":    answer(kerr.UnknownProducerID),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t, 1)
			f.append(0, "first")
			// A batch of old records is looked for in the log, and one of new records is just sent again.
			for i, age := range []time.Duration{0, 2 * forgettableAge} {
				trouble(f)
				written := f.write(0, oneBatch(time.Now().Add(-age).UnixMilli(), age.String()))
				require.NoError(t, written.Err)
				assert.EqualValues(t, 1+i, written.FirstOffset)
			}
			assert.Equal(t, []string{"first", "0s", "20m0s"}, f.values(0))
		})
	}
}

func TestARefusedAppendNamesTheMissingRight(t *testing.T) {
	f := newFake(t, 1)
	id, err := f.topic.NewProducerID(f.ctx)
	require.NoError(t, err)
	denial := f.Fault(kfake.Fault{Keys: produceRequests, Err: kerr.TopicAuthorizationFailed, Count: -1})
	refusals := []error{f.write(0, oneBatch(1, "a")).Err, f.writeAt(id, 0, oneBatch(1, "a"))}
	denial.Remove()

	// This is how a broker answers a user who may write to no topic at all.
	denial = f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ClusterAuthorizationFailed, Count: -1})
	_, err = f.topic.NewProducerID(f.ctx)
	denial.Remove()
	for _, err := range append(refusals, err) {
		assert.ErrorIs(t, err, fault.Denied)
		assert.Contains(t, fault.RemedyOf(err), "--operation Write --topic t")
	}
	assert.Zero(t, f.append(0, "b"), "nothing was stored, and the producer still works")
}

func TestAnAppendThatTimesOutSaysWhetherItMayBeStored(t *testing.T) {
	f := newFake(t, 1)
	f.connect("delivery.timeout.ms=300")
	f.Fault(kfake.Fault{Keys: produceRequests, Err: kerr.RequestTimedOut, Count: -1})
	err := f.write(0, oneBatch(time.Now().UnixMilli(), "a")).Err
	assert.ErrorIs(t, err, fault.Timeout)
	assert.ErrorContains(t, err, "it may have been stored")
	assert.Equal(t, []string{"a"}, f.values(0))
}

func TestATimeoutBlamesAQuotaOnlyIfPausesTookItsTime(t *testing.T) {
	f := newFake(t, 1)
	f.connect("delivery.timeout.ms=300")
	f.Fault(kfake.Fault{Keys: produceRequests, Err: kerr.RequestTimedOut, Count: -1})
	err := f.write(0, oneBatch(time.Now().UnixMilli(), "a")).Err
	require.ErrorIs(t, err, fault.Timeout)
	assert.NotContains(t, err.Error(), "quota")

	f.source.quota.OnBrokerThrottle(kgo.BrokerMetadata{}, time.Hour, true)
	err = f.write(0, oneBatch(time.Now().UnixMilli(), "b")).Err
	assert.ErrorIs(t, err, fault.Timeout)
	assert.ErrorContains(t, err, "over its quota")
}

func TestABatchOverTheBrokersLimitIsSplit(t *testing.T) {
	f := newFake(t, 1)
	require.NoError(t, f.topic.Configure(f.ctx, "max.message.bytes", "300"))
	values := []string{strings.Repeat("a", 200), strings.Repeat("b", 200), strings.Repeat("c", 200)}
	f.append(0, values...)
	assert.ErrorIs(t, f.write(0, oneBatch(1, strings.Repeat("d", 400))).Err, fault.TooLarge)
	assert.Equal(t, values, f.values(0))
}

func TestAppendAtStoresARepeatedWriteOnce(t *testing.T) {
	f := newFake(t, 1)
	id, err := f.topic.NewProducerID(f.ctx)
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, f.writeAt(id, 0, oneBatch(1, "a", "b")))
	}
	f.loseNextAnswerTo(kmsg.Produce)
	require.NoError(t, f.writeAt(id, 2, oneBatch(1, "c")))
	assert.ErrorIs(t, f.writeAt(id, 7, oneBatch(1, "past the end")), fault.Exists)
	assert.Equal(t, []string{"a", "b", "c"}, f.values(0))

	f.append(0, "another writer's")
	assert.ErrorContains(t, f.writeAt(id, 3, oneBatch(1, "d")), "has another writer")
}

func TestAnAppendBehindAnOpenTransactionDoesNotFailAReader(t *testing.T) {
	f := newFake(t, 1)
	client := f.other(kgo.TransactionalID("x"))
	require.NoError(t, client.BeginTransaction())
	f.produce(client, 0, "open")
	f.append(0, "not yet stable")
	for _, err := range source.Records(f.ctx, f.topic.partition(0), 0, 2) {
		t.Error("nothing is stable, and nothing is lost:", err)
	}
}
