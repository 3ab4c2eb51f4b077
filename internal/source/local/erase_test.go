package local

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/erasure"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

const secret = "hunter2"

func filesWith(fsys *disktest.FS, text string) (paths []string) {
	for path, content := range fsys.Files() {
		if bytes.Contains(content, []byte(text)) {
			paths = append(paths, path)
		}
	}
	return paths
}

func (r *fixture) erase(t *topic, e erasure.Erasure) int64 {
	r.t.Helper()
	erased, err := t.Erase(r.t.Context(), source.AllPartitions, e)
	require.NoError(r.t, err)
	return erased
}

func without(records map[int64]string, text string) map[int64]string {
	records = maps.Clone(records)
	maps.DeleteFunc(records, func(_ int64, record string) bool { return strings.Contains(record, text) })
	return records
}

func TestAnErasedRecordIsInNoFileWhateverWasDoneToItsLog(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(rt *rapid.T) {
		fsys, mount := disktest.New(), mountSettings(t, "segment.bytes=4096", "file.delete.delay.ms=1h")
		r, err := openStill(t, fsys, mount)
		require.NoError(rt, err)
		defer func() { _ = r.Close() }()
		r.create("t", "cleanup.policy="+rapid.SampledFrom([]string{"delete", "compact"}).Draw(rt, "policy"))
		c, record := newClient("id", true), rapid.SampledFrom([]string{secret + "=a", "a=" + strings.Repeat("v", 900), "b=1", "c=2", secret})
		require.NoError(rt, c.init(r))
		for range rapid.IntRange(1, 30).Draw(rt, "steps") {
			p := r.topic("t").parts()[0]
			switch rapid.IntRange(0, 9).Draw(rt, "step") {
			case 0:
				require.NoError(rt, errors.Join(p.Roll(t.Context()), p.Clean(t.Context())))
			case 1:
				start, end, err := p.Bounds(t.Context())
				require.NoError(rt, errors.Join(err, p.DeleteBefore(t.Context(), rapid.Int64Range(start, end).Draw(rt, "before"))))
			case 2, 3:
				require.NoError(rt, errors.Join(second(c.produce(r, "t", 0, record.Draw(rt, "record"))), c.end(r, rapid.Bool().Draw(rt, "commit"))))
			case 4:
				r.append(r.topic("t"), 0, slices.Repeat([]string{"b=1"}, 300)...) // enough for a key index
			default:
				r.append(r.topic("t"), 0, rapid.SliceOfN(record, 1, 4).Draw(rt, "records")...)
			}
		}
		_, end, err := r.topic("t").Partition(0).Bounds(t.Context())
		require.NoError(rt, err)
		want, e := without(r.read(r.topic("t"), 0), secret), erasure.OfKey(secret)
		if rapid.Bool().Draw(rt, "by offsets") {
			from := rapid.Int64Range(0, end).Draw(rt, "from")
			to := rapid.Int64Range(from, end).Draw(rt, "to")
			r.erase(r.topic("t"), erasure.OfOffsets(from, to))
			maps.DeleteFunc(want, func(offset int64, _ string) bool { return from <= offset && offset < to })
		}
		r.erase(r.topic("t"), e)
		require.Empty(rt, filesWith(fsys, secret))
		require.Equal(rt, want, r.read(r.topic("t"), 0))
		require.Empty(rt, r.reports.String())

		fsys = fsys.PowerCut(rapid.Uint64Range(0, 3).Draw(rt, "seed"))
		require.Empty(rt, filesWith(fsys, secret), "after a power cut")
		require.NoError(rt, r.Close())
		r, err = openStill(t, fsys, mount)
		require.NoError(rt, err)
		r.append(r.topic("t"), 0, "new=1")
		want[end] = "new=1"
		require.Equal(rt, want, r.read(r.topic("t"), 0))
	})
}

// beforeErasure has the secret in the first, a middle and the active segment.
func beforeErasure(t *testing.T) (r *fixture, fsys *disktest.FS, others map[int64]string) {
	fsys = disktest.New()
	r, err := openStill(t, fsys, mountSettings(t, "segment.bytes=2048"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	topic := r.create("t")
	for i := range 9 {
		r.append(topic, 0, fmt.Sprintf("k%d=%0800d", i, i))
		if i%4 == 0 {
			r.append(topic, 0, "a=1", secret+"=2", "b=3")
		}
	}
	require.NoError(t, topic.Partition(0).Sync(t.Context()))
	return r, fsys, without(r.read(topic, 0), secret)
}

func checkErasesAgain(t *testing.T, fsys *disktest.FS, others map[int64]string) {
	r, err := openStill(t, fsys, mountSettings(t))
	require.NoError(t, err)
	defer r.Close()
	require.Equal(t, others, without(r.read(r.topic("t"), 0), secret))
	r.erase(r.topic("t"), erasure.OfKey(secret))
	require.Equal(t, others, r.read(r.topic("t"), 0))
	require.Empty(t, filesWith(fsys, secret))
}

func TestAnErasureThatIsCutShortLosesNoOtherRecordAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	r, fsys, others := beforeErasure(t)
	for _, left := range crashesDuring(fsys, 2, func() { require.EqualValues(t, 3, r.erase(r.topic("t"), erasure.OfKey(secret))) }) {
		checkErasesAgain(t, left, others)
	}
	for at := 0; ; at += stride() {
		r, fsys, _ := beforeErasure(t)
		struck := fsys.Fail(disktest.Fault{At: at, Errno: []syscall.Errno{syscall.EIO, syscall.ENOSPC}[at%2], Lasting: at%3 == 0})
		_, err := r.topic("t").Erase(t.Context(), 0, erasure.OfKey(secret))
		if !struck() {
			break
		}
		if fsys.Hook(nil); err != nil {
			_, err = r.topic("t").Erase(t.Context(), 0, erasure.OfKey(secret)) // which fails again after a failed sync
		}
		if err == nil {
			require.Empty(t, filesWith(fsys, secret), "operation %d", at)
		}
		checkErasesAgain(t, fsys.Killed(), others)
	}
}

func TestErasingOneRecordRewritesOnlyItsSegment(t *testing.T) {
	t.Parallel()
	r, fsys, _ := beforeErasure(t)
	var opened []string
	fsys.Hook(func(op disktest.Op) error {
		if base, _, isLog := strings.Cut(op.Path, ".log"); isLog && (op.Name == "read" || op.Name == "write") {
			opened = append(opened, base)
		}
		return nil
	})
	require.EqualValues(t, 1, r.erase(r.topic("t"), erasure.OfOffsets(9, 10)))
	require.Equal(t, []string{dataDir + "/t-0/00000000000000000007"}, slices.Compact(opened))
}

func TestAnErasureWaitsForNoOpenTransactionAndSaysSo(t *testing.T) {
	t.Parallel()
	fsys := disktest.New()
	r, c := newFixture(t, fsys), newClient("id", true)
	topic := r.create("t")
	require.NoError(t, errors.Join(c.init(r), second(c.produce(r, "t", 0, secret+"=1")), second(c.produce(r, "t", 0, "a=1"))))
	_, err := topic.Erase(t.Context(), 0, erasure.OfOffsets(0, 1))
	require.ErrorIs(t, err, fault.Busy)
	require.NoError(t, c.end(r, true))
	require.EqualValues(t, 1, r.erase(topic, erasure.OfOffsets(0, 1)))
	require.Equal(t, map[int64]string{1: "a=1"}, r.read(topic, 0))
	require.Empty(t, filesWith(fsys, secret))
}

func TestAProducersRetryDoesNotBringAnErasedRecordBack(t *testing.T) {
	t.Parallel()
	fsys := disktest.New()
	r := newFixture(t, fsys)
	r.create("t")
	r.send(sent{7, 0}, 0, false)
	r.erase(r.topic("t"), erasure.OfOffsets(0, 1))
	for _, r := range []*fixture{newFixture(t, fsys.PowerCut(0)), r} {
		r.send(sent{7, 0}, 0, true)
		r.send(sent{7, 1}, 1, false)
	}
}

func TestAnErasureOnAFullDiskLosesNothing(t *testing.T) {
	t.Parallel()
	r, _ := fillDisk(t)
	want := r.read(r.topic("hog"), 0)
	r.erase(r.topic("hog"), erasure.OfOffsets(3, 12))
	maps.DeleteFunc(want, func(offset int64, _ string) bool { return 3 <= offset && offset < 12 })
	require.Equal(t, want, r.read(r.topic("hog"), 0))
}

func TestAnErasureFindsAKeyAtOffsetsThatWereTornAndNamesTheTornFile(t *testing.T) {
	t.Parallel()
	fsys := disktest.New()
	r := newFixture(t, fsys)
	many := slices.Repeat([]string{"a=" + strings.Repeat("v", 40)}, 300)
	r.append(r.create("t"), 0, many...)
	require.NoError(t, r.Close()) // a start drops the indexes of a segment that no checkpoint has
	r = newFixture(t, fsys)
	r.append(r.topic("t"), 0, many...)
	require.Zero(t, r.erase(r.topic("t"), erasure.OfKey(secret)))
	require.NotEmpty(t, fsys.Files()[dataDir+"/t-0/topicfs/00000000000000000000.0.keys1"])

	const log = dataDir + "/t-0/00000000000000000000.log"
	fsys = fsys.Killed()
	require.NoError(t, fsys.Flip(log, len(fsys.Files()[log])-10, 1))
	r = newFixture(t, fsys)
	r.append(r.topic("t"), 0, secret+"=1")
	r.append(r.topic("t"), 0, many...)
	erased, err := r.topic("t").Erase(t.Context(), 0, erasure.OfKey(secret))
	require.ErrorContains(t, err, ".torn was set aside")
	require.EqualValues(t, 1, erased)
	require.Empty(t, filesWith(fsys, secret))
}
