package produce_test

import (
	"bytes"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/produce"
)

func expecting(t *testing.T, topic *engine.Topic, offset int64) *produce.Producer {
	producer, err := topic.Produce().NewProducer(0, produce.Options{})
	require.NoError(t, err)
	require.NoError(t, producer.ExpectOffset(offset))
	return producer
}

func flushLines(t *testing.T, producer *produce.Producer, text []byte) (int, error) {
	_, err := producer.AddLines(text)
	assert.NoError(t, err)
	return producer.Flush(t.Context())
}

func TestAConditionalProducerStopsWhereAnotherCameBetween(t *testing.T) {
	f := enginetest.InMemory(t, 1)
	producer := expecting(t, f.Topic, 0)
	large := bytes.Repeat([]byte("a line\n"), 50_000)
	for range 2 {
		stored, err := flushLines(t, producer, large)
		require.NoError(t, err)
		require.Equal(t, 50_000, stored)
	}
	_, err := flushLines(t, expecting(t, f.Topic, 100_000), []byte("between\n"))
	require.NoError(t, err)
	for _, late := range []*produce.Producer{producer, expecting(t, f.Topic, 100_002)} {
		stored, err := flushLines(t, late, large)
		require.ErrorIs(t, err, fault.Exists)
		require.ErrorContains(t, err, "next offset is 100001")
		require.Zero(t, stored)
	}
	require.Len(t, f.Records(0), 100_001)

	require.ErrorIs(t, producer.ExpectOffset(-1), fault.Invalid)
	routed, err := f.Topic.Produce().NewProducer(engine.AllPartitions, produce.Options{})
	require.NoError(t, err)
	require.ErrorIs(t, routed.ExpectOffset(0), fault.Invalid)
}

func TestOneOfRacingConditionalAppendsWins(t *testing.T) {
	f := enginetest.InMemory(t, 1)
	for offset := range int64(200) {
		var won atomic.Int32
		var racers sync.WaitGroup
		for range 4 {
			producer := expecting(t, f.Topic, offset)
			racers.Go(func() {
				if _, err := flushLines(t, producer, []byte("x\n")); err == nil {
					won.Add(1)
				} else {
					assert.ErrorIs(t, err, fault.Exists)
				}
			})
		}
		racers.Wait()
		require.EqualValues(t, 1, won.Load())
	}
}
