package local

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// Every call races every other on one name, which is deleted and made again under them.
func TestEverythingAtOnceNeitherHangsNorMixesTopicsUp(t *testing.T) {
	ctx, fsys := t.Context(), disktest.New()
	r := newFixture(t, fsys, "num.partitions=2", "segment.bytes=1024", "cleanup.policy=compact,delete", "retention.bytes=8192",
		"file.delete.delay.ms=0", "flush.ms=1", "log.retention.check.interval.ms=1", "log.cleaner.backoff.ms=1")
	write := func(t *topic, n int) error {
		return r.tryAppend(t, n%2, fmt.Sprintf("k%d=%x%0200d", n%9, t.Info().ID, n)).Err
	}
	calls := []func(t *topic, n int) error{
		write, write, write, write,
		func(t *topic, n int) error { return t.Partition(n % 2).Clean(ctx) },
		func(t *topic, n int) error { return t.Partition(n % 2).Sync(ctx) },
		func(t *topic, n int) error { return t.Configure(ctx, "delete.retention.ms", fmt.Sprint(n)) },
		func(t *topic, n int) error { return t.Grow(ctx, 2+n%3) },
		func(t *topic, _ int) error { return t.CreateGroup(ctx, "g", []int64{0, 0}) },
		func(t *topic, n int) error { return source.SetNextOffsets(ctx, t, "g", map[int]int64{n % 2: 0}) },
		func(t *topic, n int) error { return checkOwnRecords(t, n%2) },
		func(t *topic, n int) error {
			r.checkpointAll()
			if n%8 == 0 {
				return r.DeleteTopic(ctx, t.name)
			}
			return nil
		},
	}
	const callers, callsEach = 6, 400
	unexpected := make([]error, callers)
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			random := rand.New(rand.NewPCG(uint64(caller), 0))
			for range callsEach {
				t, err := r.find("t")
				if err != nil {
					err = r.CreateTopic(context.Background(), "t", source.Access{})
				} else {
					err = calls[random.IntN(len(calls))](t, random.IntN(1000))
				}
				if err != nil && !errors.Is(err, fault.Stale) && !errors.Is(err, fault.Exists) && !errors.Is(err, fault.NotFound) {
					unexpected[caller] = err
					return
				}
			}
		})
	}
	running.Wait()
	require.NoError(t, errors.Join(unexpected...))
	require.NoError(t, r.Close())
	require.Zero(t, fsys.OpenFiles())
	require.Empty(t, r.reports.String())
	require.NoError(t, checkTidy(newFixture(t, fsys)))
}

func checkOwnRecords(t *topic, number int) error {
	records, err := tryRead(t.Partition(number))
	for offset, text := range records {
		if !strings.Contains(text, fmt.Sprintf("=%x", t.Info().ID)) {
			return fmt.Errorf("offset %d holds a record of another topic", offset)
		}
	}
	return err
}

func TestDeletingAnEmptyTopicNeverTakesAnAcknowledgedRecord(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys)
	topic := r.create("t")
	appended := make(chan source.Write, 1)
	var once sync.Once
	fsys.Hook(func(op disktest.Op) error {
		if strings.HasSuffix(op.Path, liveSuffix) { // the rename that commits the deletion, after the check
			once.Do(func() {
				go func() { appended <- r.tryAppend(topic, 0, "k=v") }()
				time.Sleep(20 * time.Millisecond) // for an append that is not kept out
			})
		}
		return nil
	})
	require.NoError(t, r.DeleteEmptyTopic(t.Context(), "t"))
	require.ErrorIs(t, (<-appended).Err, fault.Stale)

	r.append(r.create("u"), 0, "k=v")
	require.ErrorIs(t, r.DeleteEmptyTopic(t.Context(), "u"), fault.NotEmpty)
}
