package produce_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/cores"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/produce"
)

// onCores makes a test independent of the machine. Such a test must not run in parallel.
func onCores(t *testing.T, count int) {
	was := cores.Count
	cores.Count = count
	t.Cleanup(func() { cores.Count = was })
}

func addSlices(t *testing.T, producer *produce.Producer, text []byte) (used int) {
	return producer.AddSlices(t.Context(), text, func(p *produce.Producer, from, to int) int {
		n, _ := p.AddLines(text[from:to])
		return from + n
	})
}

// addText adds lines as an append file does: in slices as far as that goes, and the rest directly.
func addText(t *testing.T, producer *produce.Producer, text []byte) (int, error) {
	used := addSlices(t, producer, text)
	more, err := producer.AddLines(text[used:])
	return used + more, err
}

// countOnLogs counts an operation on .log files, and fails the one with the number failing.
func countOnLogs(fixture *enginetest.Fixture, name string, failing int32) *atomic.Int32 {
	var count atomic.Int32
	fixture.Memory.Hook(func(op disktest.Op) error {
		if op.Name == name && strings.HasSuffix(op.Path, ".log") && count.Add(1) == failing {
			return syscall.EIO
		}
		return nil
	})
	return &count
}

func TestALargeTextKeepsItsOrderAndItsLimit(t *testing.T) {
	onCores(t, 2)
	text := numberedLines(8000)
	for _, config := range []string{"compression.type=producer", "compression.type=zstd", "flush.messages=1"} {
		for before := 0; before <= len(text); before += len(text) / 10 {
			fixture := enginetest.InMemory(t, 1, "max.message.bytes=10000", config)
			producer, err := fixture.Topic.Produce().NewProducer(0, produce.Options{})
			require.NoError(t, err)
			tooLong := slices.Concat(text[:before], bytes.Repeat([]byte("x"), 10_000), text)
			for i, added := range [][]byte{text, []byte("between\n"), tooLong} {
				used, err := addText(t, producer, added)
				assert.Equal(t, []int{len(text), len("between\n"), before}[i], used)
				assert.Equal(t, used < len(added), errors.Is(err, fault.TooLarge))
			}
			stored, err := producer.Flush(t.Context())
			require.NoError(t, err)
			assert.Equal(t, 8000+1+before/100, stored)
			assert.True(t, bytes.Equal(slices.Concat(text, []byte("between\n"), text[:before]), storedLines(fixture)))
		}
	}
}

func TestALargeTextStopsAtTheFirstFailedWrite(t *testing.T) {
	onCores(t, 2)
	text := numberedLines(8000)
	for failing, last := int32(1), -1; last < 8000; failing++ {
		fixture := enginetest.InMemory(t, 1)
		producer, err := fixture.Topic.Produce().NewProducer(0, produce.Options{})
		require.NoError(t, err)
		writes := countOnLogs(fixture, "write", failing)
		// Nothing is added while the helper has yet to let go of the last job.
		require.Eventually(t, func() bool { return addSlices(t, producer, text) > 0 }, time.Minute, time.Millisecond)
		stored, err := producer.Flush(t.Context())
		require.Equal(t, stored < 8000, err != nil)
		require.Greater(t, stored, last)
		require.LessOrEqual(t, writes.Load(), failing, "nothing is written after a failure")
		require.True(t, bytes.Equal(text[:stored*100], storedLines(fixture)))
		require.True(t, stored < 8000 || failing > 2, "the text is stored in several steps")
		last = stored

		_, err = addText(t, producer, text[stored*100:])
		require.NoError(t, err)
		fixture.Memory.Hook(nil)
		if more, err := producer.Flush(t.Context()); stored < 8000 {
			require.NoError(t, err, "the failure is forgotten")
			require.Equal(t, 8000, stored+more)
		}
	}
}

func TestWhatMustBeOneAppendIsWrittenOnce(t *testing.T) {
	for name, c := range map[string]struct {
		cores       int
		config      string
		conditional bool
	}{
		"on one core":       {cores: 1, config: "retention.ms=-1"},
		"if it is synced":   {cores: 2, config: "flush.ms=0"},
		"if it may be":      {cores: 2, config: "flush.messages=100"},
		"under a condition": {cores: 2, config: "retention.ms=-1", conditional: true},
	} {
		t.Run(name, func(t *testing.T) {
			onCores(t, c.cores)
			fixture, text := enginetest.InMemory(t, 1, c.config), numberedLines(8000)
			producer, err := fixture.Topic.Produce().NewProducer(0, produce.Options{})
			require.NoError(t, err)
			if c.conditional {
				require.NoError(t, producer.ExpectOffset(0))
			}
			writes := countOnLogs(fixture, "write", 0)
			_, err = addText(t, producer, text)
			require.NoError(t, err)
			_, err = producer.Flush(t.Context())
			require.NoError(t, err)
			assert.EqualValues(t, 1, writes.Load())
			assert.True(t, bytes.Equal(text, storedLines(fixture)))
		})
	}
}
