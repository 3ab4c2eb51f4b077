package view

import (
	"context"
	"io"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

func line(value string) batch.Record {
	return batch.Record{Timestamp: batch.NoTimestamp, Key: []byte("k"), Value: []byte(value)}
}

// blockedRead reads as a blocking view does, in the background. It yields the text, or the error's.
func blockedRead(t *testing.T, s *Stream) <-chan string {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	outcome := make(chan string, 1)
	go func() {
		defer cancel()
		for {
			text, err := drain(s, 100)
			if len(text) > 0 {
				outcome <- string(text)
				return
			}
			if err == nil {
				err = s.Wait(ctx)
			}
			if err != nil {
				outcome <- err.Error()
				return
			}
		}
	}()
	return outcome
}

func TestWhatWakesABlockedStream(t *testing.T) {
	for name, c := range map[string]struct {
		act  func(*enginetest.Fixture, *Stream)
		want string
	}{
		"an append": {func(r *enginetest.Fixture, _ *Stream) { r.Append(1, line("a")) }, "a\n"},
		"an append to a new partition": {func(r *enginetest.Fixture, _ *Stream) {
			r.Configure("partitions=3")
			r.Append(2, line("b"))
		}, "b\n"},
		"the topic's deletion": {func(r *enginetest.Fixture, _ *Stream) {
			assert.NoError(t, r.Engine.DeleteTopic(context.Background(), enginetest.TopicName))
		}, "EOF"},
		"the engine's close": {func(r *enginetest.Fixture, _ *Stream) { assert.NoError(t, r.Engine.Close()) }, "EOF"},
		"its own close":      {func(_ *enginetest.Fixture, s *Stream) { s.Close() }, "EOF"},
	} {
		t.Run(name, func(t *testing.T) {
			fixture := enginetest.InMemory(t, 2)
			s := openStream(t, wholeTopic(fixture, format.Lines))
			sameAs(t, nil)(drain(s, 100))
			cancelled, cancel := context.WithCancel(t.Context())
			cancel()
			require.ErrorIs(t, s.Wait(cancelled), context.Canceled, "nothing has happened yet")

			c.act(fixture, s)
			deadline, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			require.NotErrorIs(t, s.Wait(deadline), context.DeadlineExceeded)
			assert.Equal(t, c.want, <-blockedRead(t, s))
		})
	}
}

func TestNoWakeIsLost(t *testing.T) {
	fixture := enginetest.InMemory(t, 2)
	s := openStream(t, wholeTopic(fixture, format.Lines))
	for i := range 2000 {
		outcome := blockedRead(t, s)
		fixture.Append(i%2, line("a"))
		require.Equal(t, "a\n", <-outcome)
	}
}

func TestAStreamCanEndWithWhatWasThereAtTheOpen(t *testing.T) {
	fixture := enginetest.InMemory(t, 1)
	fixture.Append(0, line("a"))
	spec := wholeTopic(fixture, format.Lines)
	spec.EndAtOpen = true
	s := openStream(t, spec)
	fixture.Append(0, line("b"))
	sameAs(t, []byte("a\n"))(drain(s, 100))
	assert.ErrorIs(t, s.Wait(t.Context()), io.EOF)
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestReadersThatHaveCaughtUpHoldLittle(t *testing.T) {
	const readers = 100
	fixture := enginetest.InMemory(t, 4, "compression.type=snappy")
	interleave(fixture, 300)
	spec := wholeTopic(fixture, format.Lines)
	before := liveHeap()
	for range readers {
		_, err := drain(openStream(t, spec), 4096)
		require.NoError(t, err)
		_, c := openFile(t, spec)
		_, err = readOn(c, 0, 4096)
		require.NoError(t, err)
	}
	assert.Less(t, (liveHeap()-before)/readers, int64(16<<10))
}

// A reader that does not block asks with a cancelled context whether the stream has ended.
func TestAnEndedStreamSaysSoEvenToACancelledWait(t *testing.T) {
	s := openStream(t, wholeTopic(enginetest.InMemory(t, 1), format.Lines))
	_, err := drain(s, 100)
	require.NoError(t, err)
	s.Close()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for range 50 { // select chooses at random
		require.ErrorIs(t, s.Wait(cancelled), io.EOF)
	}
}
