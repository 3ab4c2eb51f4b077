package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/segment"
)

// writeSingly appends records a batch each, a millisecond apart.
func (r *fixture) writeSingly(t *topic, count int) {
	r.t.Helper()
	for range count {
		r.advance(time.Millisecond)
		r.append(t, 0, fmt.Sprintf("k=value %d", r.clock.Load()%100_000))
	}
}

func (r *fixture) clean(t *topic) {
	r.t.Helper()
	require.NoError(r.t, errors.Join(t.Partition(0).Roll(r.t.Context()), t.Partition(0).Clean(r.t.Context())))
}

func segmentsOf(t *topic) []segment.Summary { return t.parts()[0].log.Load().Segments() }

func countPacked(t *topic) (count int) {
	for _, s := range segmentsOf(t) {
		if s.Generation == s.PackedGeneration() {
			count++
		}
	}
	return count
}

// describe returns all that a reader can know of the records from an offset on.
func describe(scanner source.Scanner, from int64) (records []string, err error) {
	defer scanner.Close()
	var reader batch.Reader
	var rec batch.Record
	for reader.Err() == nil {
		b, err := scanner.Next(context.Background(), source.NoEnd)
		if err != nil {
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return records, err
		}
		for reader.Reset(b); reader.Next(&rec); {
			if rec.Offset >= from {
				records = append(records, fmt.Sprint(rec.Offset, rec.Timestamp, b.Stamp(), rec.Key == nil, rec.Value == nil, string(rec.Key), "|", string(rec.Value), rec.Headers))
				from = rec.Offset + 1
			}
		}
	}
	return records, reader.Err()
}

// looks is what users see of a partition: its records, and its parts with their versions and mtimes.
func looks(p source.Partition) ([]string, error) {
	ctx := context.Background()
	offsets, err := p.PartOffsets(ctx)
	if err != nil {
		return nil, err
	}
	var seen []string
	for _, first := range offsets {
		part, err := p.Part(ctx, first)
		if err != nil {
			return nil, err
		}
		text := part.Open(batch.Lines())
		end, size, err := text.Grow(ctx)
		records, readErr := describe(text.Scan(first), first)
		if err = errors.Join(err, readErr); err != nil {
			return nil, err
		}
		seen = append(append(seen, fmt.Sprintf("part %d-%d %d %q %v", first, end, size, part.Version, part.Modified())), records...)
	}
	return seen, nil
}

func (r *fixture) looks(t *topic) []string {
	r.t.Helper()
	seen, err := looks(t.Partition(0))
	require.NoError(r.t, err)
	return seen
}

// dateSegments gives each .log file an mtime of its own.
func (r *fixture) dateSegments(t *topic) {
	for _, s := range segmentsOf(t) {
		require.NoError(r.t, r.disk.SetModified(fmt.Sprintf("%s/%020d.log", t.parts()[0].dir, s.Base), time.Unix(1e9+s.Base, 5)))
	}
}

func TestPackingKeepsEveryRecordAsItWas(t *testing.T) {
	for seed, codec := range []string{"producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		r := newFixture(t, disktest.New(), "segment.bytes=64KiB", "compression.type="+codec)
		topic := r.create("t")
		field := func() []byte { return [][]byte{nil, {}, []byte("some text"), {0, '\n', 255}}[random.IntN(4)] }
		for range 1500 {
			var builder batch.Builder
			builder.Reset(batch.ShapeFor([]string{"none", "none", "lz4"}[random.IntN(3)], 1<<20, 1<<20), 0)
			builder.SetStamp(batch.Stamp{AppendTime: random.IntN(50) == 0})
			count := 1 + random.IntN(2)
			if random.IntN(400) == 0 {
				count = 1000
			}
			for range count {
				if random.IntN(30) == 0 {
					builder.SkipTo(builder.NextOffset() + 3)
				}
				builder.Add(&batch.Record{Timestamp: epochMs + random.Int64N(5000), Key: field(), Value: field()})
			}
			writes := []source.Write{{Batches: builder.Finish()}}
			topic.Append(t.Context(), writes, source.AppendOptions{})
			require.NoError(t, writes[0].Err)
		}
		p := topic.Partition(0)
		require.NoError(t, errors.Join(p.Roll(t.Context()), p.DeleteBefore(t.Context(), 77)))
		r.dateSegments(topic)
		forTimes := func() (offsets []int64) {
			for at := int64(0); at < 5100; at += 37 {
				offset, _, err := p.OffsetForTime(t.Context(), epochMs+at)
				require.NoError(t, err)
				offsets = append(offsets, offset)
			}
			return offsets
		}
		before, offsets, segments := r.looks(topic), forTimes(), segmentsOf(topic)
		_, err := topic.parts()[0].pack(t.Context(), 0) // as the background does, since clean would also trim
		require.NoError(t, err)
		require.GreaterOrEqual(t, countPacked(topic), 2, codec)
		require.Equal(t, before, r.looks(topic), codec)
		require.Equal(t, offsets, forTimes(), codec)
		for i, s := range segmentsOf(topic) {
			require.Equal(t, [2]int64{segments[i].FirstTimestamp, segments[i].MaxTimestamp}, [2]int64{s.FirstTimestamp, s.MaxTimestamp})
		}
		require.Empty(t, r.reports.String())
	}
}

func TestOnlySegmentsThatGainArePacked(t *testing.T) {
	bulk := func(r *fixture, topic *topic) {
		records := make([]string, 40_000)
		for i := range records {
			records[i] = fmt.Sprintf("k=value %d", i)
		}
		r.append(topic, 0, records...)
	}
	singly := func(r *fixture, topic *topic) { r.writeSingly(topic, 4000) }
	for name, c := range map[string]struct {
		setting string
		write   func(*fixture, *topic)
		packed  int
	}{
		"singly":           {"log.pack.enable=true", singly, 1},
		"turned off":       {"log.pack.enable=false", singly, 0},
		"in bulk":          {"compression.type=zstd", bulk, 0},
		"a few among many": {"compression.type=zstd", func(r *fixture, topic *topic) { bulk(r, topic); singly(r, topic); bulk(r, topic) }, 1},
		"too few":          {"compression.type=zstd", func(r *fixture, topic *topic) { r.writeSingly(topic, 50) }, 0},
		"long lines":       {"compression.type=uncompressed", func(r *fixture, topic *topic) { repeat(500, func() { r.append(topic, 0, strings.Repeat("x", 900)) }) }, 0},
	} {
		r := newFixture(t, disktest.New(), c.setting)
		topic := r.create("t")
		c.write(r, topic)
		r.clean(topic)
		require.Equal(t, c.packed, countPacked(topic), name)
	}
}

func repeat(count int, do func()) {
	for range count {
		do()
	}
}

// wide is a measure that has to be built on demand.
func wide() batch.Measure {
	return batch.Measure{Name: "wide1", Size: func(r *batch.Record) int64 { return int64(len(r.Value)) + r.Offset%7 + 1 }}
}

func TestSlowReadersGoOnInThePackedSegments(t *testing.T) {
	for _, follows := range []bool{false, true} {
		for _, measure := range []batch.Measure{batch.Lines(), wide()} {
			ctx, dir := t.Context(), t.TempDir()
			mount := mountSettings(t, "segment.bytes=400KiB", "file.delete.delay.ms=0")
			r, err := tryRig(t, dir, Options{Disk: disk.OS{}, Settings: mount, NoCleaning: true})
			require.NoError(t, err)
			topic, reader := r.create("t"), r
			r.writeSingly(topic, 12_000)
			if follows {
				reader, err = tryRig(t, dir, Options{Disk: disk.OS{}, Settings: mount, ReadOnly: true})
				require.NoError(t, err)
				reader.pool = segment.NewPool(disk.OS{}, 1) // an open file would hide the unlinking
			}
			p := reader.topic("t").Partition(0)
			open := func() source.Range {
				text, err := p.OpenRange(ctx, 5, source.NoEnd, measure)
				require.NoError(t, err)
				return text
			}
			grow := func(text source.Range) [2]int64 {
				end, size, err := text.Grow(ctx)
				require.NoError(t, err)
				return [2]int64{end, size}
			}
			scanned, sought, placed, timed, unmeasured := open(), open(), open(), open(), open()
			for _, text := range []source.Range{scanned, sought, placed, timed} {
				grow(text)
			}
			scanner := scanned.Scan(5)
			stream, err := p.Stream(ctx, 5, nil)
			require.NoError(t, err)
			for _, begun := range []source.Scanner{scanner, stream} {
				_, err := begun.Next(ctx, source.NoEnd)
				require.NoError(t, err)
			}
			newest := segmentsOf(topic)[len(segmentsOf(topic))-1].Base
			part, err := p.Part(ctx, newest)
			require.NoError(t, err)
			growing := part.Open(measure)
			grow(growing)
			_, _, err = open().RecordAt(ctx, 0) // has the pool close the newest file
			require.Error(t, err)
			repeat(3, func() { _, err = p.Status(ctx) })
			require.NoError(t, err)

			// A follower sees none of this until it is over.
			r.writeSingly(topic, 1000)
			modified := must(topic.Partition(0).Part(ctx, newest)).Modified()
			want := must(describe(must(topic.Partition(0).Stream(ctx, 6, nil)), 6))
			r.clean(topic)
			require.Equal(t, 3, countPacked(topic))

			require.Equal(t, want[:12_000-6], must(describe(scanner, 6))[:12_000-6])
			require.Equal(t, want, must(describe(stream, 6)))
			fresh := open()
			require.Equal(t, grow(fresh), grow(unmeasured))
			require.True(t, scanned.Current())
			for offset := int64(6); offset < 12_000; offset += 499 {
				position := must(fresh.PositionOf(ctx, offset))
				require.Equal(t, position, must(placed.PositionOf(ctx, offset)))
				found, start, err := sought.RecordAt(ctx, position+1)
				require.NoError(t, err)
				require.Equal(t, [2]int64{offset, position}, [2]int64{found, start})
				require.Equal(t, offset, must(timed.OffsetForTime(ctx, 5, 12_000, epochMs+offset+1)))
			}
			require.Equal(t, grow(fresh), grow(sought))
			require.Equal(t, grow(must(p.Part(ctx, newest)).Open(measure)), grow(growing))
			require.Equal(t, want[newest-6:], must(describe(growing.Scan(newest), newest)))
			require.Equal(t, modified, part.Modified())
			require.Empty(t, reader.reports.String())
			require.NoError(t, errors.Join(reader.Close(), r.Close()))
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestReadersThatRacePackingNoticeNothing(t *testing.T) {
	dir := t.TempDir()
	mount := mountSettings(t, "segment.bytes=8KiB", "file.delete.delay.ms=0")
	r := must(tryRig(t, dir, Options{Disk: disk.OS{}, Settings: mount, NoCleaning: true}))
	topic := r.create("t")
	r.writeSingly(topic, 3000)
	require.NoError(t, topic.Partition(0).Roll(t.Context()))
	follower := must(tryRig(t, dir, Options{Disk: disk.OS{}, Settings: mount, ReadOnly: true}))
	follower.pool = segment.NewPool(disk.OS{}, 1)
	want := r.looks(topic)
	var done atomic.Bool
	var readers sync.WaitGroup
	for _, p := range []source.Partition{topic.Partition(0), follower.topic("t").Partition(0)} {
		readers.Go(func() {
			for last := false; !last; {
				last = done.Load()
				if seen, err := looks(p); err != nil || !slices.Equal(seen, want) {
					t.Errorf("a reader saw a change, or the error %v", err)
					return
				}
			}
		})
	}
	err := topic.Partition(0).Clean(t.Context())
	done.Store(true)
	readers.Wait()
	require.Greater(t, countPacked(topic), 20)
	require.NoError(t, errors.Join(err, follower.Close(), r.Close()))
	require.Empty(t, follower.reports.String())
}

func TestAPackedSegmentLastsForItsReadersLikeAnyOther(t *testing.T) {
	r := newFixture(t, disktest.New())
	topic := r.create("t")
	r.writeSingly(topic, 500)
	p := topic.Partition(0)
	stream := must(p.Stream(t.Context(), 0, nil))
	r.clean(topic)
	r.advance(time.Minute)
	r.purge()
	require.NoError(t, p.DeleteBefore(t.Context(), 500))
	require.Len(t, must(describe(stream, 0)), 500)
}

func TestPackingSurvivesACrashOrFailureAtEveryStep(t *testing.T) {
	t.Parallel()
	mount := mountSettings(t, "segment.bytes=8KiB", "compression.type=zstd", "file.delete.delay.ms=0")
	base := disktest.New()
	r := must(openStill(t, base, mount))
	topic := r.create("t")
	// Enough tiny segments that two rewrites share a commit.
	for range 80 {
		r.writeSingly(topic, 1)
		require.NoError(t, topic.Partition(0).Roll(t.Context()))
	}
	require.NoError(t, topic.parts()[0].checkpoint())
	r.send(sent{1, 0}, 80, false)
	r.send(sent{1, 1}, 81, false)
	r.writeSingly(topic, 250)
	require.NoError(t, errors.Join(topic.Partition(0).Roll(t.Context()), topic.Partition(0).Sync(t.Context())))
	r.dateSegments(topic)
	// A start after a crash writes the unchecked tail again, so it must not be one that has an mtime to keep.
	require.NoError(t, topic.parts()[0].checkpoint())
	want := r.looks(topic)

	var failed failures
	audit := func(fsys *disktest.FS, step int, what any) {
		failed.add(auditPacked(t, fsys.Killed(), mount, want), "killed at step %d, %v", step, what)
		for round := range quickOrSoak(2, 30) {
			failed.add(auditPacked(t, fsys.PowerCut(uint64(round*(1000+step))), mount, want), "power cut at step %d, %v", step, what)
		}
	}
	fsys := base.Killed()
	r = must(openStill(t, fsys, mount))
	crashes := crashesOf(fsys, func() (ledger, *disktest.FS) { return nil, fsys.Killed() }, func() { r.clean(r.topic("t")) })
	for step := 0; step < len(crashes); step += stride() {
		audit(crashes[step].disk, step, crashes[step].before)
	}
	for _, fault := range faults() {
		for struck := true; struck; fault.At += quickOrSoak(5, 1) * stride() {
			fsys := base.Killed()
			r := must(openStill(t, fsys, mount))
			wasStruck := fsys.Fail(fault)
			_ = r.topic("t").Partition(0).Clean(t.Context())
			struck = wasStruck()
			fsys.Hook(nil)
			if seen, err := looks(r.topic("t").Partition(0)); r.topic("t").Partition(0).Writable() && !slices.Equal(seen, want) {
				failed.add(errors.Join(err, errors.New("readers see a change")), "%v", fault)
			}
			audit(fsys, fault.At, fault)
			_ = r.Close() // a partition whose sync failed says so again
		}
	}
	t.Logf("%d steps", len(crashes))
	failed.check(t)
}

// auditPacked wants nothing changed after a start, and nothing after the packing has been finished.
func auditPacked(t testing.TB, fsys *disktest.FS, mount *settings.Mount, want []string) error {
	r, err := openStill(t, fsys, mount)
	if err != nil {
		return err
	}
	defer r.Close()
	topic := r.topic("t")
	for range 2 {
		if seen, err := looks(topic.Partition(0)); !slices.Equal(seen, want) {
			return errors.Join(err, errors.New("the partition has changed"))
		}
		if receipt, err := r.trySend(sent{1, 1}); !receipt.Duplicate || receipt.Offset != 81 {
			return errors.Join(err, errors.New("the producer is forgotten"))
		}
		if err := topic.Partition(0).Clean(context.Background()); err != nil {
			return err
		}
	}
	for name := range fsys.Files() {
		if strings.HasSuffix(name, ".cleaned") || strings.HasSuffix(name, ".deleted") {
			return fmt.Errorf("%s is left", name)
		}
	}
	if count := countPacked(topic); count != 3 {
		return fmt.Errorf("%d segments are packed", count)
	}
	return nil
}

func TestTheBackgroundPacksAndLooksAtEachSegmentOnce(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys, "log.cleaner.backoff.ms=1")
	topic := r.create("t")
	r.append(topic, 0, "k="+strings.Repeat("x", 20_000))
	require.NoError(t, topic.Partition(0).Roll(t.Context()))
	r.writeSingly(topic, 500)
	require.NoError(t, topic.Partition(0).Roll(t.Context()))
	eventually(t, "the second segment is packed", func() bool { return countPacked(topic) == 1 })
	eventually(t, "that is noted", func() bool { return fsys.Files()[dataDir+"/t-0/topicfs/packed"] != nil })
	r.writeSingly(topic, 500)
	r.jobs.packer.stop()
	require.NoError(t, errors.Join(topic.Partition(0).Roll(t.Context()), r.Close()))

	var readAgain atomic.Bool
	fsys.Hook(func(op disktest.Op) error {
		if op.Name == "read" && strings.HasSuffix(op.Path, "00000000000000000000.log") {
			readAgain.Store(true)
		}
		return nil
	})
	topic = newFixture(t, fsys, "log.cleaner.backoff.ms=1").topic("t")
	eventually(t, "a start packs what was left", func() bool { return countPacked(topic) == 2 })
	require.False(t, readAgain.Load())
}

func TestPackingPassesOverDamageAndWaitsForRoom(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys, "segment.bytes=400KiB")
	topic := r.create("t")
	r.writeSingly(topic, 12_000)
	require.NoError(t, fsys.Flip(dataDir+"/t-0/00000000000000000000.log", 5000, 1))
	fsys.SetCapacity(fsys.UsedBytes() + 500<<10)
	require.NoError(t, topic.Partition(0).Clean(t.Context()))
	require.Zero(t, countPacked(topic))

	fsys.SetCapacity(1 << 30)
	require.NoError(t, topic.Partition(0).Clean(t.Context()))
	require.Equal(t, 1, countPacked(topic))
	require.Contains(t, r.reports.String(), "00000000000000000000.log")
	_, err := tryRead(topic.Partition(0))
	require.ErrorIs(t, err, fault.Damaged)
}

// The fixture has a packed segment, and the note of how far packing has looked. It is never made again.
func TestThePackedFixtureOpens(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/packed-1")))
	r := must(tryRig(t, dir, Options{Disk: disk.OS{}, Settings: mountSettings(t)}))
	defer r.Close()
	topic := r.topic("t")
	require.Equal(t, 1, countPacked(topic))
	require.Empty(t, must(topic.Partition(0).Part(t.Context(), 0)).Version)
	records := r.read(topic, 0)
	require.Len(t, records, 200)
	require.Equal(t, "k=value 200", records[199])
	require.Empty(t, r.reports.String())
}
