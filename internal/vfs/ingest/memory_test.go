package ingest

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/budget"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

func TestOnlyAWriteOfManyShortLinesWaitsForMemory(t *testing.T) {
	fixture := enginetest.InMemory(t, 1)
	write := func(line string, count int) error {
		w, err := NewAppender(Options{Format: format.Lines, Topic: fixture.Topic.Produce(), Partition: engine.AllPartitions})
		if err == nil {
			_, err = w.Write(t.Context(), bytes.Repeat([]byte(line), count))
		}
		return err
	}
	budget.Encoding.Force(budget.Total)
	short := make(chan error)
	go func() { short <- write("\n", 1<<20) }()
	waits := func() bool { _, waiting := budget.Encoding.Usage(); return waiting == 1 }
	require.Eventually(t, waits, time.Minute, time.Millisecond)
	err := write("a line of a length that is usual in a log\n", 20_000)
	budget.Encoding.Give(budget.Total)
	require.NoError(t, err)
	require.NoError(t, <-short)
}

func TestASmallStageDoesNotPayForTheBufferOfALargeOne(t *testing.T) {
	fixture := enginetest.InMemory(t, 1)
	line := append(make([]byte, 999), '\n')
	for _, lines := range []int{8000, 1} {
		stage, err := NewStage(Options{Format: format.Lines, Topic: fixture.Topic.Produce(), Partition: engine.AllPartitions, Account: budget.New(budget.Writers, int64(lines)*2000+64<<10, "", "").For(0, true)})
		require.NoError(t, err)
		require.NoError(t, stage.Write(t.Context(), bytes.Repeat(line, lines)))
		require.NoError(t, stage.Store(t.Context()))
	}
}
