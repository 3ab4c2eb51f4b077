package produce_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/enginetest"
	"topicfs/internal/produce"
)

// A caller that repeats what was not counted must end up with each record once.
func TestTheCountAndTheReceiptsAreExactWhicheverStepFails(t *testing.T) {
	const partitions, records = 3, 30
	for _, errno := range []syscall.Errno{syscall.EIO, syscall.ENOSPC, syscall.EMFILE} {
		refused := 0
		for at := 0; ; at++ {
			fixture := enginetest.InMemory(t, partitions, "segment.bytes=1024", "flush.messages=1")
			receipts := map[string]bool{}
			producer, err := fixture.Topic.Produce().NewProducer(engine.AllPartitions, produce.Options{Receipt: func(partition int, offset int64) {
				receipts[fmt.Sprint(partition, offset)] = true
			}})
			require.NoError(t, err)
			for range records {
				rec := batch.Record{Timestamp: batch.NoTimestamp, Value: []byte(strings.Repeat("v", 150))}
				require.NoError(t, add(producer, &rec, engine.AllPartitions))
			}
			struck := fixture.Memory.Fail(disktest.Fault{At: at, Errno: errno, Lasting: errno != syscall.EIO})
			stored, err := producer.Flush(t.Context())
			fixture.Memory.Hook(nil)

			found := map[string]bool{}
			for partition := range partitions {
				for _, rec := range fixture.Records(partition) {
					found[fmt.Sprint(partition, rec.Offset)] = true
				}
			}
			require.Len(t, found, stored, "%v at step %d: %v", errno, at, err)
			require.Equal(t, found, receipts)
			if stored < records {
				require.Error(t, err)
				refused++
			}
			_ = fixture.Engine.Close() // a partition whose sync failed says so again
			if !struck() {
				break
			}
		}
		require.NotZero(t, refused)
	}
}
