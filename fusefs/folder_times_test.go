package fusefs

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"topicfs/engine"
	"topicfs/internal/vfs"
)

// datedFolder counts how often its partitions are asked for their dates.
type datedFolder struct {
	vfs.Folder
	modified time.Time
	asked    int
}

func (*datedFolder) Topic() *engine.Topic { return nil }

func (f *datedFolder) Modified() time.Time {
	f.asked++
	return f.modified
}

func TestAFoldersTimeIsNotFoundAnewForEachPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var times folderTimes
		folder := &datedFolder{modified: time.Now().Add(-time.Hour)}
		n := &node{Node: folder}
		for range 100 {
			assert.Equal(t, folder.modified, times.of(n, folder))
		}
		assert.Equal(t, 1, folder.asked)

		folder.modified = time.Now()
		times.takeOutdated(nil)
		assert.Equal(t, folder.modified, times.of(n, folder), "a write through the mount shows at once")

		time.Sleep(folderTimeout)
		folder.modified = time.Now()
		assert.Equal(t, folder.modified, times.of(n, folder), "any other shows after a while")
	})
}
