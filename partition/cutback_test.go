package partition

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
)

func longRecords(count int, letter string) (records []record) {
	for range count {
		records = append(records, record{timestamp: 1, value: strings.Repeat(letter, 400)})
	}
	return records
}

func TestAReadOnlyLogNeverKeepsAWriteThatWasUndone(t *testing.T) {
	for _, again := range []string{"a", "b"} { // the same bytes once more, or others
		for lookAt, looked := 0, true; looked; lookAt++ {
			f := newFixture(t, "segment.bytes=1024")
			want := f.fill(1)
			follower := f.openFollower()
			steps, writes := 0, 0
			looked = false
			f.disk.Hook(func(op disktest.Op) error {
				if !op.Changes() {
					return nil
				}
				if steps++; steps-1 == lookAt {
					looked = true
					require.NoError(t, follower.CatchUp())
				}
				if op.Name == "write" {
					if writes++; writes == 3 {
						return syscall.ENOSPC
					}
				}
				return nil
			})
			_, stored, err := f.Append(encode(0, 0, longRecords(6, "a")))
			require.ErrorIs(t, err, syscall.ENOSPC)
			require.Zero(t, stored)
			f.disk.Hook(nil)
			want = append(want, f.append(longRecords(6, again)...)...)

			if err := follower.CatchUp(); errors.Is(err, fault.Stale) {
				follower.Discard(err)
				follower = f.openFollower()
			}
			got, err := drain(t, follower.Stream(0), 0, noEnd)
			require.NoError(t, err, "looked at step %d", lookAt)
			require.Equal(t, want, got, "looked at step %d", lookAt)
			require.NoError(t, errors.Join(follower.Close(), f.Close()))
		}
	}
}

func TestAFileLeftByAFailedRollCostsNoLaterSegment(t *testing.T) {
	f := newFixture(t, "segment.bytes=1024")
	want := f.fill(30)
	require.NoError(t, errors.Join(f.Sync(), disk.WriteAtomic(f.disk, logName(1), nil)))
	f.open(f.disk.PowerCut(0))
	require.Equal(t, want, f.read(0))
	require.Contains(t, f.warned(), logName(1))
}

func TestALogThatComesTwiceInOneAppendIsRefused(t *testing.T) {
	f := newFixture(t)
	writes := []Write{{Log: f.Log, Batches: encode(0, 0, longRecords(1, "a"))}, {Log: f.Log, Batches: encode(0, 0, longRecords(1, "b"))}}
	AppendAll(writes, nil)
	require.ErrorIs(t, writes[0].Err, fault.Invalid)
	require.Empty(t, f.read(0))
}

func TestAMissedSectorIsATearWhereverTheNextBatchStarts(t *testing.T) {
	for length := 420; length < 460; length++ { // the second batch starts around byte 512
		f := newFixture(t)
		f.append(record{timestamp: 1, value: strings.Repeat("a", length)})
		f.append(longRecords(1, "b")...)
		f.fill(1)
		f.overwrite(logName(0), 0, make([]byte, 512))
		f.open(f.disk.Killed())
		require.Empty(t, f.read(0), length)
		require.Contains(t, f.warned(), "torn tail")
	}
}
