package logreader

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

func TestAnOpenLogIsDatedWithoutAListing(t *testing.T) {
	const dir = "/t-0"
	memory := disktest.New()
	require.NoError(t, memory.Mkdir(dir))
	mount, _, err := settings.Parse(nil, nil)
	require.NoError(t, err)
	topic, err := mount.Topic(nil)
	require.NoError(t, err)
	log, err := partition.Open(dir, partition.Options{
		Pool: segment.NewPool(memory, 2), Settings: topic, Now: time.Now, Warn: func(err error) { t.Error(err) },
	})
	require.NoError(t, err)
	defer log.Close()
	listed := &Reader{Disk: memory, Dir: dir}
	opened := &Reader{Dir: dir, Opened: func() *partition.Log { return log }} // with no disk to list
	assert.Zero(t, (&Reader{Disk: memory, Dir: dir, Opened: opened.Opened}).LastAppend())

	for offset := range int64(3) {
		var builder batch.Builder
		builder.Reset(batch.Shape{TargetBytes: 1024}, 0)
		builder.Add(&batch.Record{Value: []byte("v")})
		_, _, err := log.Append(builder.Finish())
		require.NoError(t, err)
		want := time.Unix(1000+offset, 0)
		require.NoError(t, memory.SetModified(fmt.Sprintf("%s/%020d.log", dir, offset), want))
		assert.WithinDuration(t, want, opened.LastAppend(), 0)

		require.NoError(t, log.Roll())
		assert.WithinDuration(t, want, opened.LastAppend(), 0, "an empty segment does not count")
		assert.WithinDuration(t, want, listed.LastAppend(), 0)
	}
}
