package partition

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBatchesNeedNoDigests(t *testing.T) {
	var records []record
	for i := range 100 {
		records = append(records, record{timestamp: 1000, value: strings.Repeat("v", i)})
	}
	want := newFixture(t, "segment.bytes=2048")
	want.append(records...)
	require.Greater(t, len(want.Segments()), 2)
	for _, known := range []int{0, 1, 4} {
		f, set := newFixture(t, "segment.bytes=2048"), encode(0, 0, records)
		set.Digests = set.Digests[:known:known]
		_, stored, err := f.Append(set)
		require.NoError(t, err)
		require.Len(t, records, stored)
		require.Equal(t, want.Segments(), f.Segments())
	}
}
