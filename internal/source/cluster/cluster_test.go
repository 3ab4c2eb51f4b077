package cluster

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

func TestPlacementKeepsLeadersAndSpreadsOverRacks(t *testing.T) {
	var brokers []kmsg.MetadataResponseBroker
	for id, rack := range []string{"a", "a", "b", "b"} {
		brokers = append(brokers, kmsg.MetadataResponseBroker{NodeID: int32(id), Rack: &rack})
	}
	single := source.Replication{Leader: 0, Replicas: []int32{0}, ISR: []int32{0}}
	assert.Equal(t, [][]int32{{0, 2}, {0, 3}}, place([]source.Replication{single, single}, brokers, 2))

	lagging := []source.Replication{{Leader: 3, Replicas: []int32{0, 1, 2, 3}, ISR: []int32{2, 3}}}
	assert.Equal(t, [][]int32{{2, 3}}, place(lagging, brokers, 2))
	assert.Equal(t, [][]int32{{3}}, place(lagging, brokers, 1))
}

func testPartition(t *testing.T) *partition {
	mount, _, err := settings.Parse(nil, nil)
	require.NoError(t, err)
	source := &Source{opts: Options{Settings: mount}}
	return newTopic(source, &kmsg.MetadataResponseTopic{Topic: new("t"), Partitions: make([]kmsg.MetadataResponseTopicPartition, 1)}).partition(0)
}

func threeBatches() *batch.Set {
	var builder batch.Builder
	builder.Reset(batch.Shape{}, 0)
	builder.AddLines([]byte("a\nb\nc\n"), 1, 10)
	return builder.Finish()
}

func TestAFetchCutAnywhereYieldsItsWholeBatches(t *testing.T) {
	p, data := testPartition(t), threeBatches().Data
	for size := range len(data) + 1 {
		c, err := fetchRequest{partition: p}.parse(&fetchAnswer{RecordBatches: data[:size]})
		require.NoError(t, err)
		assert.EqualValues(t, size/(len(data)/3), c.next)
	}
}

func TestDamageIsMetAfterTheBatchesBeforeIt(t *testing.T) {
	p, data := testPartition(t), threeBatches().Data
	second := len(data) / 3
	data[second+batch.HeaderBytes]++
	c, err := fetchRequest{partition: p}.parse(&fetchAnswer{RecordBatches: data})
	require.NoError(t, err)
	assert.EqualValues(t, 1, c.next)
	_, err = fetchRequest{partition: p, from: 1}.parse(&fetchAnswer{RecordBatches: data[second:]})
	assert.ErrorIs(t, err, fault.Damaged)
}

func TestSequencesFollowTheBrokersAnswers(t *testing.T) {
	d := &delivery{Write: new(source.Write), partition: testPartition(t), sequence: &sequence{next: math.MaxInt32}, batches: splitSet(threeBatches())}
	answer := func(code int16, offset int64) error {
		return d.take(&kmsg.ProduceResponseTopicPartition{ErrorCode: code, BaseOffset: offset})
	}
	assert.True(t, retriable(answer(kerr.NotEnoughReplicas.Code, -1)))
	assert.False(t, d.inDoubt)
	assert.True(t, retriable(answer(kerr.NotLeaderForPartition.Code, -1)))
	assert.True(t, d.inDoubt)
	assert.Equal(t, sequence{next: math.MaxInt32}, *d.sequence, "a retry is the same batch")

	require.NoError(t, answer(0, 10))
	assert.Equal(t, sequence{}, *d.sequence, "the count wraps")
	require.NoError(t, answer(0, 11))
	assert.True(t, retriable(answer(kerr.UnknownProducerID.Code, -1)))
	assert.Equal(t, sequence{epoch: 1}, *d.sequence)
	require.NoError(t, answer(0, 20))
	assert.Equal(t, source.Write{FirstOffset: 10, Stored: 3, Jumps: map[int64]int64{12: 20}}, *d.Write)
}
