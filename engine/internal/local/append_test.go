package local

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/engine/internal/backend"
	"topicfs/internal/batch"
	"topicfs/internal/disk/disktest"
)

func TestALargeAppendReachesEachPartitionOnce(t *testing.T) {
	const partitions = 16
	r := newRig(t, disktest.New(), fmt.Sprint("num.partitions=", partitions))
	wide := r.create("wide")
	value := strings.Repeat("v", backend.TwoCoreBytes/partitions)
	var writes []backend.Write
	for number := range partitions {
		var builder batch.Builder
		builder.Reset(batch.Shape{}, 0)
		builder.Add(&batch.Record{Timestamp: epochMs, Key: []byte(fmt.Sprint(number)), Value: []byte(value)})
		writes = append(writes, backend.Write{Partition: number, Batches: builder.Finish()})
	}
	wide.Append(t.Context(), writes)
	for number, w := range writes {
		require.NoError(t, w.Err)
		require.Equal(t, 1, w.Stored)
		require.Equal(t, map[int64]string{0: fmt.Sprint(number, "=", value)}, r.read(wide, number))
	}
}
