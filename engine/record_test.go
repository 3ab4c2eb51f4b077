package engine_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/enginetest"
)

func readAll(t *testing.T, topic *engine.Topic, partition int, opts engine.ReadOptions) (records []engine.Record) {
	for record, err := range topic.Records(t.Context(), partition, opts) {
		require.NoError(t, err)
		records = append(records, record)
	}
	return records
}

func stamped(ms int64) *engine.Record {
	return &engine.Record{Value: []byte("v"), Time: time.UnixMilli(enginetest.Epoch + ms)}
}

func TestRecordsComeBackAsAndWhereTheyWereAppended(t *testing.T) {
	f := enginetest.InMemory(t, 3, "compression.type=lz4", "segment.bytes=1024")
	contents := [][]byte{nil, {}, []byte("a\n\xff"), []byte("b")}
	var records []*engine.Record
	for i := range 256 {
		r := stamped(int64(-i))
		r.Key, r.Value = contents[i%4], contents[i/4%4]
		for range i / 64 {
			r.Headers = append(r.Headers, engine.Header{Key: "h", Value: contents[i/16%4]})
		}
		records = append(records, r)
	}
	require.NoError(t, f.Topic.Append(t.Context(), engine.AllPartitions, records...))
	want := make([][]engine.Record, 3)
	for _, r := range records {
		want[r.Partition] = append(want[r.Partition], *r)
	}
	for partition := range want {
		require.NotEmpty(t, want[partition])
		require.Equal(t, want[partition], readAll(t, f.Topic, partition, engine.ReadOptions{}))
	}
}

func TestARefusedAppendStoresNothing(t *testing.T) {
	f := enginetest.InMemory(t, 1, "max.message.bytes=1000")
	ctx, good := t.Context(), &engine.Record{}
	require.ErrorIs(t, f.Topic.Append(ctx, 0, good, &engine.Record{Value: make([]byte, 1000)}), engine.ErrTooLarge)
	require.ErrorIs(t, f.Topic.Append(ctx, 0, good, &engine.Record{Time: time.UnixMilli(-1)}), engine.ErrInvalid)
	require.ErrorIs(t, f.Topic.Append(ctx, 1, good), engine.ErrNotFound)
	require.ErrorIs(t, f.Topic.AppendAt(ctx, 0, 1, good), engine.ErrExists)
	require.EqualValues(t, -1, good.Offset)
	require.NoError(t, f.Topic.AppendAt(ctx, 0, 0, good))
	require.Equal(t, []engine.Record{{Time: f.Now()}}, readAll(t, f.Topic, 0, engine.ReadOptions{}))
}

func TestReadingStartsAndStopsWhereItIsTold(t *testing.T) {
	f := enginetest.InMemory(t, 1)
	require.NoError(t, f.Topic.Append(t.Context(), 0, stamped(0), stamped(10), stamped(30), stamped(20)))
	require.NoError(t, f.Topic.DeleteBefore(t.Context(), 0, 1))
	for opts, want := range map[engine.ReadOptions][]int64{
		{}:                                   {1, 2, 3},
		{Offset: 3}:                          {3},
		{Offset: 9}:                          nil,
		{Since: time.Unix(-5, 0)}:            {1, 2, 3},
		{Since: stamped(25).Time}:            {2, 3},
		{Since: stamped(31).Time}:            nil,
		{Offset: 3, Since: stamped(25).Time}: {3},
	} {
		var got []int64
		for _, record := range readAll(t, f.Topic, 0, opts) {
			got = append(got, record.Offset)
		}
		require.Equal(t, want, got, "%+v", opts)
	}
	seen := 0
	for _, err := range f.Topic.Records(t.Context(), 0, engine.ReadOptions{}) {
		require.NoError(t, err)
		seen++
		require.LessOrEqual(t, seen, 3, "it must not chase its own appends")
		require.NoError(t, f.Topic.Append(t.Context(), 0, stamped(40)))
	}
}

func TestAFollowerWaitsAndIsToldWhyItEnds(t *testing.T) {
	for _, want := range []error{context.Canceled, engine.ErrStale, engine.ErrClosed} {
		f := enginetest.InMemory(t, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		offsets, ended := make(chan int64, 9), make(chan error, 1)
		go func() {
			defer close(offsets)
			for record, err := range f.Topic.Records(ctx, 0, engine.ReadOptions{Since: stamped(5).Time, Follow: true}) {
				if err != nil {
					ended <- err
				} else {
					offsets <- record.Offset
				}
			}
		}()
		require.NoError(t, f.Topic.Append(ctx, 0, stamped(0), stamped(5)))
		require.EqualValues(t, 1, <-offsets)
		require.NoError(t, f.Topic.Append(ctx, 0, stamped(0)))
		require.EqualValues(t, 2, <-offsets)
		switch {
		case errors.Is(want, engine.ErrStale):
			require.NoError(t, f.Engine.DeleteTopic(ctx, enginetest.TopicName))
		case errors.Is(want, engine.ErrClosed):
			require.NoError(t, f.Engine.Close())
		default:
			cancel()
		}
		<-offsets
		require.Len(t, ended, 1)
		require.ErrorIs(t, <-ended, want)
	}
}

func TestConfigStandsAboveConfigFiles(t *testing.T) {
	file := filepath.Join(t.TempDir(), "server.properties")
	require.NoError(t, os.WriteFile(file, []byte("num.partitions=2\nretention.ms=5000\n"), 0o644))
	e, err := engine.Open(t.Context(), t.TempDir(), engine.Options{ConfigFiles: []string{file}, Config: []string{"num.partitions=3"}})
	require.NoError(t, err)
	defer e.Close()
	require.NoError(t, e.CreateTopic(t.Context(), "t", engine.Access{}))
	topic, err := e.Topic(t.Context(), "t")
	require.NoError(t, err)
	require.Equal(t, 3, topic.Info().Partitions)
	require.EqualValues(t, 5000, topic.Info().Settings.RetentionMs)

	_, err = engine.Open(t.Context(), t.TempDir(), engine.Options{Config: []string{"retention.ms=soon"}})
	require.ErrorIs(t, err, engine.ErrInvalid)
}
