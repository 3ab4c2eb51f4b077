package partition

import (
	"encoding/binary"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// FuzzManifest gives the manifest a valid checksum, so that its fields reach recovery and readers.
func FuzzManifest(f *testing.F) {
	f.Add([]byte{}, uint16(0))
	f.Add([]byte{0xff}, uint16(0))
	f.Add([]byte{0x7f, 0xff}, uint16(manifestHeaderBytes+2*8))
	f.Add((&manifest{segments: []segment.Summary{segment.Empty(7, 1)}}).encode(), uint16(0))
	f.Fuzz(func(t *testing.T, patch []byte, at uint16) {
		if m, ok := decodeManifest(patch); ok {
			require.Equal(t, patch, m.encode())
		}
		log := newFixture(t, "segment.bytes=1024")
		log.fill(30)
		require.NoError(t, log.Close())
		payload, err := disk.ReadMirrored(log.disk, log.manifestPath())
		require.NoError(t, err)
		copy(payload[int(at)%len(payload):], patch)
		require.NoError(t, disk.WriteMirrored(log.disk, log.manifestPath(), payload))

		opts := log.options()
		opts.ReadOnly = true
		opened, err := Open(testDir, opts)
		if err == nil {
			defer opened.Discard(fault.Closed)
			_, err = drain(t, opened.Stream(0), 0, noEnd)
		}
		if err != nil && !errors.Is(err, fault.Stale) {
			require.ErrorIs(t, err, fault.Damaged)
		}
	})
}

// The manifest is encoded from the declaration of segment.Summary, which must therefore not change by accident.
func TestTheManifestKeepsItsLayout(t *testing.T) {
	t.Parallel()
	s := segment.Summary{Base: 3, Next: 4, Bytes: 5, LineBytes: 6, FirstTimestamp: 7, MaxTimestamp: 8, Horizon: 9, Generation: 10}
	s.OffsetIndex.Bytes, s.OffsetIndex.CRC = 11, 12
	s.TimeIndex.Bytes, s.TimeIndex.CRC = 13, 14
	s.LineIndex.Bytes, s.LineIndex.CRC = 15, 16
	var want []byte
	for field := range uint32(16) {
		if field < 9 {
			want = append(want, 0, 0, 0, 0) // the first nine have 64 bits
		}
		want = binary.BigEndian.AppendUint32(want, field+1)
	}
	m := manifest{start: 1, cleanedTo: 2, segments: []segment.Summary{s}, encoded: want}
	require.Equal(t, want, m.encode())
	decoded, ok := decodeManifest(want)
	require.True(t, ok)
	require.Equal(t, m, decoded)
}
