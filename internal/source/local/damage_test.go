package local

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/archive"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
	"topicfs/segment"
)

// answers is what a store says to each of many questions.
type answers map[string]answer

type answer struct {
	text string
	err  error
}

func (a answers) ask(question string, get func() (string, error)) {
	text, err := get()
	a[question] = answer{text, err}
}

func keysMeasure() batch.Measure {
	return batch.Measure{Name: "keys1", Size: func(r *batch.Record) int64 { return int64(len(r.Key)) + 1 }}
}

// interrogate reads a topic in every way that it can be read, before and after cleaning.
func interrogate(r *fixture) answers {
	ctx, a := context.Background(), answers{}
	t, err := r.find("t")
	if err != nil {
		return answers{"topic": {err: err}}
	}
	log := t.Partition(0)
	a.ask("info", func() (string, error) {
		info := t.Info()
		return fmt.Sprint(info.ID, info.Partitions, info.Access, info.Created, *info.Settings), nil
	})
	a.ask("group", func() (string, error) {
		offsets, err := source.NextOffsets(ctx, t, "g")
		return fmt.Sprint(offsets), err
	})
	all := func() (string, error) {
		records, err := tryRead(log)
		return fmt.Sprint(records), err
	}
	a.ask("records", all)
	for offset := int64(1); offset < 20; offset += 3 {
		a.ask(fmt.Sprint("from ", offset), func() (string, error) {
			scanner, err := log.Stream(ctx, offset, nil)
			if err != nil {
				return "", err
			}
			records, err := scanAll(scanner, offset)
			return fmt.Sprint(records), err
		})
		a.ask(fmt.Sprint("time ", offset), func() (string, error) {
			at, found, err := log.OffsetForTime(ctx, epochMs+offset*1000)
			return fmt.Sprint(at, found), err
		})
	}
	for _, measure := range []batch.Measure{batch.Lines(), keysMeasure()} {
		a.ask(measure.Name, func() (string, error) { return describeRange(log, measure) })
	}
	a.ask("cleaned", func() (string, error) {
		if err := log.Clean(ctx); err != nil {
			return "", err
		}
		return all()
	})
	return a
}

// describeRange is a file that is read through: its size and positions count only if that works.
func describeRange(log source.Partition, measure batch.Measure) (string, error) {
	ctx := context.Background()
	view, err := log.OpenRange(ctx, 0, source.NoEnd, measure)
	if err != nil {
		return "", err
	}
	defer view.Close()
	_, size, err := view.Grow(ctx)
	if err != nil {
		return "", err
	}
	offset, start, err := view.RecordAt(ctx, size/2)
	if err != nil {
		return "", err
	}
	records, err := scanAll(view.Scan(view.Start()), view.Start())
	return fmt.Sprint(size, offset, start, records), err
}

// furnish makes a folder with every kind of file, some of it past the last checkpoint.
func furnish(t *testing.T) (*fixture, *disktest.FS) {
	fsys := disktest.New()
	r, err := openStill(t, fsys, mountSettings(t))
	require.NoError(t, err)
	topic := r.create("t", "cleanup.policy=compact,delete", "retention.ms=1m", "index.interval.bytes=0", "file.delete.delay.ms=0")
	log := topic.Partition(0)
	for offset := 0; offset < 20; offset += 2 {
		r.append(topic, 0, fmt.Sprintf("k%d=%d", offset%12, offset), fmt.Sprint("gone", offset%8))
		r.advance(2 * time.Second)
		switch offset {
		case 6:
			require.NoError(t, errors.Join(log.DeleteBefore(t.Context(), 1), log.Roll(t.Context()), log.Clean(t.Context())))
		case 12:
			require.NoError(t, log.Roll(t.Context()))
			_, err := describeRange(log, keysMeasure())
			require.NoError(t, err)
			r.checkpointAll()
		}
	}
	require.NoError(t, topic.CreateGroup(t.Context(), "g", []int64{1}))
	require.NoError(t, source.SetNextOffsets(t.Context(), topic, "g", map[int]int64{0: 9}))
	return r, fsys
}

// nats-io/nats-server#7549 and liftbridge-io/liftbridge#411, for every byte.
func TestEveryFlippedByteGivesTheTruthOrANamedError(t *testing.T) {
	t.Parallel()
	r, fsys := furnish(t)
	states := map[string]*disktest.FS{"killed": fsys.Killed()}
	require.NoError(t, r.Close())
	states["closed"] = fsys
	for state, valid := range states {
		t.Run(state, func(t *testing.T) {
			truth, _ := answersOf(t, r, valid.Killed())
			for question, a := range truth {
				require.NoError(t, a.err, question)
			}
			var failed failures
			files, bits := valid.Files(), quickOrSoak(1, 8)
			for _, name := range slices.Sorted(maps.Keys(files)) {
				for flip := 0; flip < len(files[name])*bits; flip += stride() {
					position, mask := flip/bits, byte(1)<<(flip%8)
					spoilt := valid.Killed()
					require.NoError(t, spoilt.Flip(name, position, mask))
					got, reports := answersOf(t, r, spoilt)
					failed.add(judge(got, truth, name, reports, state == "killed"), "%s, byte %d, mask %02x", name, position, mask)
				}
			}
			failed.check(t)
		})
	}
}

func answersOf(t *testing.T, like *fixture, fsys *disktest.FS) (got answers, reports string) {
	r, err := openStill(t, fsys, like.settings)
	if err != nil {
		return answers{"open": {err: err}}, ""
	}
	defer r.Close()
	r.clock.Store(like.clock.Load())
	return interrogate(r), r.reports.String()
}

// judge lets only the marker and the records themselves cause errors: all else is kept twice or rebuilt.
func judge(got, truth answers, file, reports string, killed bool) error {
	fatal := strings.HasSuffix(file, ".log") || path.Base(file) == markerName
	// After a crash, a damaged last batch cannot be told from a torn write.
	if killed && fatal && strings.Contains(reports, "set aside a torn tail") && strings.Contains(reports, file) {
		if !strings.Contains(got["records"].text, " 17:") {
			return fmt.Errorf("more than the last batch was set aside: %s", reports)
		}
		return nil
	}
	for question, a := range got {
		switch {
		case a.err == nil && a.text != truth[question].text:
			return fmt.Errorf("%s: got %s, not %s", question, a.text, truth[question].text)
		case a.err != nil && (!fatal || !strings.Contains(a.err.Error(), file)):
			return fmt.Errorf("%s: %w", question, a.err)
		}
	}
	return nil
}

// KAFKA-3968
func TestSyncedRecordInANewSegmentSurvivesAPowerCut(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys)
	orders := r.create("orders")
	for offset := range 2 {
		r.append(orders, 0, "a=1")
		require.NoError(t, orders.Partition(0).Sync(t.Context()))
		after := newFixture(t, fsys.PowerCut(0))
		require.Len(t, after.read(after.topic("orders"), 0), offset+1)
		require.NoError(t, orders.Partition(0).Roll(t.Context()))
	}
}

// travisjeffery/jocko#129
func TestZeroPaddedIndexesAreNotTakenForEntries(t *testing.T) {
	r, fsys := furnish(t)
	require.NoError(t, r.Close())
	truth, _ := answersOf(t, r, fsys.Killed())
	for name, content := range fsys.Files() {
		if strings.HasSuffix(name, "index") {
			require.NoError(t, disk.WriteAtomic(fsys, name, append(content, make([]byte, 2400)...)))
		}
	}
	got, _ := answersOf(t, r, fsys)
	require.Equal(t, truth, got)
	r = newFixture(t, fsys)
	require.EqualValues(t, 20, r.tryAppend(r.topic("t"), 0, "a=1").FirstOffset)
}

// nats-io/nats-server#6600
func TestLostNewestSegmentIsReportedAndItsOffsetsAreNotReused(t *testing.T) {
	const newest = dataDir + "/t-0/00000000000000000014.log"
	r, fsys := furnish(t)
	require.NoError(t, source.SetNextOffsets(t.Context(), r.topic("t"), "g", map[int]int64{0: 20}))
	require.NoError(t, r.Close())
	require.NoError(t, fsys.Remove(newest))

	r = newFixture(t, fsys)
	require.Contains(t, r.reports.String(), newest)
	_, err := tryRead(r.topic("t").Partition(0))
	require.ErrorIs(t, err, fault.Damaged)
	require.EqualValues(t, 20, r.tryAppend(r.topic("t"), 0, "a=1").FirstOffset)
}

func TestALostCommitIsAnErrorUntilARepairAndHoldsNoTopicUp(t *testing.T) {
	r, fsys := furnish(t)
	require.NoError(t, r.Close())
	file := path.Join(dataDir, state.FolderName, "00000000000000000000.log")
	size := int(must(fsys.Stat(file)).Size()) // of two changes, each in two copies
	require.NoError(t, errors.Join(fsys.Flip(file, size-1, 1), fsys.Flip(file, size/4*3-1, 1)))

	r = newFixture(t, fsys)
	require.Contains(t, r.reports.String(), file)
	_, err := source.NextOffsets(t.Context(), r.topic("t"), "g")
	require.ErrorIs(t, err, fault.Damaged)
	r.append(r.topic("t"), 0, "a=1")
	r.create("another")
	require.NoError(t, r.Close())

	opts := partition.Options{Pool: r.pool, Settings: r.topic("t").Info().Settings, Now: r.now, Warn: func(error) {}}
	checker := segment.Checker{Progress: func(int64) {}, Problem: func(err error) { t.Error(err) }}
	require.NoError(t, Repair(t.Context(), dataDir, opts, archive.Options{}, checker))
	require.Equal(t, []int64{1}, newFixture(t, fsys).commits("t", "g"))
}
