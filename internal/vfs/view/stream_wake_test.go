package view

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

// caughtUpStream returns a stream that has found nothing to read, and a function for OnWake that counts its calls.
func caughtUpStream(t *testing.T) (fixture *enginetest.Fixture, s *Stream, wake func() bool, wakes *atomic.Int32) {
	fixture = enginetest.InMemory(t, 2)
	s, wakes = openStream(t, wholeTopic(fixture, format.Lines)), new(atomic.Int32)
	sameAs(t, nil)(drain(s, 100))
	return fixture, s, func() bool { wakes.Add(1); return false }, wakes
}

func TestOnWakeMissesNothingThatEndsAWait(t *testing.T) {
	for name, act := range map[string]func(*enginetest.Fixture, *Stream){
		"an append":       func(f *enginetest.Fixture, _ *Stream) { f.Append(1, line("a")) },
		"a new partition": func(f *enginetest.Fixture, _ *Stream) { f.Configure("partitions=3") },
		"the topic's deletion": func(f *enginetest.Fixture, _ *Stream) {
			assert.NoError(t, f.Engine.DeleteTopic(context.Background(), enginetest.TopicName))
		},
		"the engine's close": func(f *enginetest.Fixture, _ *Stream) { assert.NoError(t, f.Engine.Close()) },
		"its own close":      func(_ *enginetest.Fixture, s *Stream) { s.Close() },
	} {
		t.Run(name+" afterwards", func(t *testing.T) {
			fixture, s, wake, wakes := caughtUpStream(t)
			stop, ok := s.OnWake(wake)
			require.True(t, ok)
			defer stop()
			require.Zero(t, wakes.Load())
			act(fixture, s)
			assert.Positive(t, wakes.Load())
		})
		t.Run(name+" just before", func(t *testing.T) {
			fixture, s, wake, _ := caughtUpStream(t)
			act(fixture, s)
			_, ok := s.OnWake(wake)
			assert.False(t, ok)
		})
	}
}

func TestOnWakeServesOneCallerUntilItStops(t *testing.T) {
	fixture, s, wake, wakes := caughtUpStream(t)
	stop, ok := s.OnWake(wake)
	require.True(t, ok)
	_, ok = s.OnWake(wake)
	assert.False(t, ok)
	stop()
	fixture.Append(0, line("a"))
	assert.Zero(t, wakes.Load())
	sameAs(t, []byte("a\n"))(drain(s, 100))
	_, ok = s.OnWake(wake)
	assert.True(t, ok)
}

func TestOnWakeLeavesAWideStreamToWait(t *testing.T) {
	s := openStream(t, wholeTopic(enginetest.InMemory(t, maxNotified+1), format.Lines))
	sameAs(t, nil)(drain(s, 100))
	_, ok := s.OnWake(func() bool { return false })
	assert.False(t, ok)
}
