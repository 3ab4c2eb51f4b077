package produce

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

func TestALoneWriterGetsItsBufferBackUnlessThatIsTooLargeToKeep(t *testing.T) {
	for valueBytes, kept := range map[int]bool{1 << 20: true, 3 << 20: false} {
		b := takePending()
		b.start(source.Info{Partitions: 1, Settings: new(settings.Topic)}, batch.Shape{TargetBytes: 1 << 20}, 1)
		slot := b.slotOf(0)
		b.builders[slot].Add(&batch.Record{Value: make([]byte, valueBytes)})
		b.release()
		// Two collections empty a sync.Pool, as a move to another processor seems to.
		runtime.GC()
		runtime.GC()
		require.Equal(t, kept, takePending() == b, "%d bytes", valueBytes)
	}
}
