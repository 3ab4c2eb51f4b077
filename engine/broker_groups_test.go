package engine_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/base/alloctest"
	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
	"topicfs/internal/groups"
)

func TestATopicsGroupsInABrokersFolderCostNothingForOtherTopics(t *testing.T) {
	allocated := func(count int) int {
		own, dir, ctx := t.TempDir(), t.TempDir(), t.Context()
		var commits []batch.Record
		for i := range count {
			key := kmsg.OffsetCommitKey{Version: 1, Group: fmt.Sprint("g", i), Topic: fmt.Sprint("t", i)}
			commits = append(commits, batch.Record{Key: key.AppendTo(nil), Value: new(kmsg.OffsetCommitValue).AppendTo(nil)})
		}
		enginetest.InFolder(t, own, 1).Append(0, commits...)
		const first = "00000000000000000000.log"
		log, err := os.ReadFile(filepath.Join(own, "t-0", first))
		require.NoError(t, err)
		for _, folder := range []string{"__consumer_offsets-0", "t7-0", ""} {
			path := filepath.Join(dir, folder)
			if folder != "" {
				require.NoError(t, os.Mkdir(path, 0o700))
				require.NoError(t, os.WriteFile(filepath.Join(path, first), log, 0o600))
			}
			require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour))) // a new folder is listed at each call
		}
		e, err := engine.Open(ctx, dir, engine.Options{ReadOnly: true})
		require.NoError(t, err)
		defer e.Close()
		topic, err := e.Topic(ctx, "t7")
		require.NoError(t, err)
		return alloctest.MinBytes(20, func() {
			names, _ := topic.Groups(ctx)
			assert.Equal(t, []string{"g7"}, names)
			_, err := groups.Of(e.Source()).Members(ctx, "g7")
			assert.NoError(t, err)
		})
	}
	assert.Less(t, allocated(1000), allocated(100)*3/2)
}
