package load

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
)

// A batch from several partitions is read through offset/ranges, which a takeover does not keep.
func TestAPipelineOverSeveralPartitionsOutlivesReloadsAndCrashes(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "resend")
	box := harness.New(t)
	mount := box.Mount("data", "mnt")
	box.Sh(`mkdir -p mnt/in/{0..7} mnt/out mnt/in/groups/g
		seq 3000 | sed 's/.*/&\t&/' >> mnt/in/append.kv; cat mnt/in/log > want`)
	// The command stops early, so that each batch is merged twice.
	worker := box.Start(`exec topicfs consume --output mnt/out/append mnt/in/groups/g -- head -n 30`)
	for range 8 {
		time.Sleep(15 * time.Millisecond)
		mount.Reload()
		time.Sleep(15 * time.Millisecond)
		mount.Crash()
	}
	result := worker.Wait()
	assert.Zero(t, result.Code, result.Stderr)
	box.Sh(`cmp want mnt/out/log`)
}
