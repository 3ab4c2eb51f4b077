package partition

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// filledBatchBytes is the size of each batch that fill writes.
const filledBatchBytes = 77

func (f *fixture) problems() (problems []string) {
	checker := segment.Checker{Progress: func(int64) {}, Problem: func(err error) { problems = append(problems, err.Error()) }}
	require.NoError(f.t, f.Check(f.t.Context(), checker, false))
	return problems
}

func (f *fixture) repair() {
	require.NoError(f.t, f.Close())
	require.NoError(f.t, Repair(f.t.Context(), testDir, f.options(), func(int64) {}))
	f.open(f.disk)
	require.Empty(f.t, f.problems())
}

func (f *fixture) setAsideBytes() (content []byte) {
	for name, file := range f.disk.Files() {
		if strings.HasSuffix(name, ".torn") {
			content = append(content, file...)
		}
	}
	return content
}

func TestAFlippedByteCostsItsOwnBatchAlone(t *testing.T) {
	const leaderEpochAt = 12
	for at := range filledBatchBytes {
		if at >= leaderEpochAt && at < leaderEpochAt+4 {
			continue // no reader uses it
		}
		f := newFixture(t, fmt.Sprint("index.interval.bytes=", []int{0, 4096}[at%2]))
		model := f.fill(10)
		require.NoError(t, f.Close())
		require.NoError(t, f.disk.Flip(logName(0), 4*filledBatchBytes+at, 0x10))
		f.open(f.disk)

		got, err := drain(t, f.Stream(0), 0, noEnd)
		require.ErrorIs(t, err, fault.Damaged, "byte %d", at)
		assert.ErrorContains(t, err, logName(0)+": position 308, offsets 4-4")
		assert.Equal(t, model[:4], got)
		assert.Equal(t, model[5:], f.read(5))
		for _, measure := range []batch.Measure{batch.Lines(), wide()} {
			for _, span := range [][2]int64{{0, 4}, {5, 10}, {7, 8}} {
				_, size, err := f.Range(span[0], span[1], measure).Grow(t.Context())
				require.NoError(t, err)
				assert.Equal(t, sizeOf(measure, model[span[0]:span[1]]), size)
			}
		}

		assert.Len(t, f.problems(), 1)
		damaged := f.disk.Files()[logName(0)[1:]][4*filledBatchBytes:][:filledBatchBytes]
		f.repair()
		assert.Equal(t, slices.Delete(model, 4, 5), f.read(0))
		assert.Equal(t, damaged, f.setAsideBytes())
	}
}

func TestBatchesInsideAValueAreNotTakenForTheLogs(t *testing.T) {
	f := newFixture(t)
	f.fill(1)
	f.append(record{value: string(encode(2, 3, []record{{offset: 2, value: "impostor"}}).Data)})
	want := f.fill(3)
	require.NoError(t, f.Close())
	require.NoError(t, f.disk.Flip(logName(0), filledBatchBytes+8, 0x7f))
	f.open(f.disk)
	assert.Equal(t, want, f.read(2))
}

func TestRecoveryTellsATearFromDamage(t *testing.T) {
	t.Run("a tail that is cut short is set aside", func(t *testing.T) {
		f := newFixture(t)
		want := f.fill(3)
		torn := encode(3, 4, []record{{offset: 3, value: "torn"}}).Data[:65]
		f.overwrite(logName(0), 3*filledBatchBytes, torn)
		f.open(f.disk.Killed())
		assert.Contains(t, f.warned(), "torn tail of 65 bytes")
		assert.Equal(t, torn, f.setAsideBytes())
		assert.Equal(t, append(want, f.fill(1)...), f.read(0))
	})
	t.Run("so is all after a sector that never arrived", func(t *testing.T) {
		f := newFixture(t, "segment.bytes=2048")
		want := f.fill(60)
		f.overwrite(logName(0), 512, make([]byte, 512))
		f.open(f.disk.Killed())
		assert.Equal(t, want[:512/filledBatchBytes], f.read(0))
		assert.Len(t, f.setAsideBytes(), (60-512/filledBatchBytes)*filledBatchBytes)
	})
	t.Run("a flipped bit costs none of the records after it", func(t *testing.T) {
		f := newFixture(t)
		want := f.fill(60)
		require.NoError(t, f.disk.Flip(logName(0), 6*filledBatchBytes+70, 1))
		f.open(f.disk.Killed())
		assert.Contains(t, f.warned(), "offsets 6-6")
		assert.Equal(t, want[7:], f.read(7))
	})
}

func TestRepairCopesWithLostFiles(t *testing.T) {
	t.Run("a segment", func(t *testing.T) {
		f := newFixture(t, "segment.bytes=1024")
		model := f.fill(40)
		require.NoError(t, f.Close())
		require.NoError(t, f.disk.Remove(logName(13)))
		f.open(f.disk)
		assert.Contains(t, f.warned(), "offsets 13-25")
		_, err := drain(t, f.Stream(0), 0, noEnd)
		assert.ErrorIs(t, err, fault.Damaged)
		f.repair()
		assert.Equal(t, slices.Delete(model, 13, 26), f.read(0))
	})
	t.Run("the manifest, and the end of a closed segment", func(t *testing.T) {
		f := newFixture(t, "segment.bytes=1024")
		model := f.fill(40)
		require.NoError(t, f.Close())
		manifest := f.manifestPath()
		f.overwrite(manifest, 0, make([]byte, len(f.disk.Files()[manifest[1:]])))
		require.NoError(t, f.disk.Flip(logName(0), 13*filledBatchBytes-2, 1))
		_, err := Open(testDir, f.options())
		require.ErrorIs(t, err, fault.Damaged)
		f.repair()
		assert.Equal(t, slices.Delete(model, 12, 13), f.read(0))
	})
}

func FuzzIndexFiles(f *testing.F) {
	f.Add(uint8(0), []byte{})
	f.Add(uint8(1), make([]byte, 48))
	f.Add(uint8(2), []byte("not an index at all, but long enough for one"))
	f.Add(uint8(3), make([]byte, 28))
	f.Fuzz(func(t *testing.T, which uint8, content []byte) {
		log := newFixture(t, "index.interval.bytes=200")
		model := log.fill(250)
		_, _, err := log.Range(0, noEnd, wide()).Grow(t.Context())
		require.NoError(t, err)
		require.NoError(t, log.Close())
		names := []string{"%s/%020d.index", "%s/%020d.timeindex", "%s/topicfs/%020d.0.lines1", "%s/topicfs/%020d.0.wide1"}
		log.overwrite(fmt.Sprintf(names[which%4], testDir, 0), 0, content)
		log.open(log.disk)

		assert.Equal(t, model[200:], log.read(200))
		offset, _, err := log.OffsetForTime(context.Background(), 1200)
		require.NoError(t, err)
		assert.EqualValues(t, 200, offset)
		for _, measure := range []batch.Measure{batch.Lines(), wide()} {
			_, size, err := log.Range(200, noEnd, measure).Grow(t.Context())
			require.NoError(t, err)
			assert.Equal(t, sizeOf(measure, model[200:]), size)
		}
	})
}
