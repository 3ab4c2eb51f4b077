package consume

import (
	"io"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/tree"
)

// countedFiles counts the files that are opened.
type countedFiles struct {
	files
	opened int
}

func (c *countedFiles) open(path string, access int) (file, error) {
	c.opened++
	return c.files.open(path, access)
}

func TestSmallBatchesOfManyPartitionsOpenOnlyTheOldest(t *testing.T) {
	const partitions, records = 50, 100
	f, left := enginetest.InMemory(t, partitions), ranges{}
	var want, got []byte
	for i := range records {
		partition, value := i*7%partitions, strconv.Itoa(i)
		f.Append(partition, batch.Record{Timestamp: enginetest.Epoch - records + int64(i), Value: []byte(value)})
		left.extend(partition, int64(i/partitions))
		want = append(want, value+"\n"...)
	}
	from := &countedFiles{files: &unmounted{ctx: t.Context(), tree: tree.New(f.Engine, tree.Options{})}}
	g := newGatherer(group{files: from, topic: enginetest.TopicName}, format.Lines)
	for len(left) > 0 {
		in, err := g.gather(t.Context(), left, batchLimits{records: 3})
		require.NoError(t, err)
		require.NotEmpty(t, in.offsets)
		text, err := io.ReadAll(in.file)
		require.NoError(t, err)
		require.NoError(t, in.file.Close())
		got, left = append(got, text...), left.after(in.offsets)
	}
	assert.Equal(t, string(want), string(got))
	assert.LessOrEqual(t, from.opened, 2*records)
}
