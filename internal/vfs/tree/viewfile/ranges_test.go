package viewfile_test

import (
	"errors"
	"io"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree"
)

func TestRangesShowWhatWasAskedForOrNothing(t *testing.T) {
	t.Parallel()
	f := enginetest.InMemory(t, 3)
	for i, partition := range []int{2, 0, 1, 2, 0, 2} {
		f.Append(partition, batch.Record{Timestamp: enginetest.Epoch + int64(i), Value: []byte{byte('a' + i)}})
	}
	files := tree.New(f.Engine, tree.Options{})
	for request, want := range map[string]struct {
		text string
		err  error
	}{
		"ranges 2\n0:0-1\n2:1-2\n":     {text: "b\nd\ne\nf\n"},
		"ranges 2\r\n0:1-9\r\n1:0\r\n": {text: "c\ne\n"},
		// What a new server has, if it took over before or amid the writes.
		"":                         {err: fault.Stale},
		"1\n2:1-2\n":               {err: fault.Stale},
		"ranges 2\n0:0-1\n":        {err: fault.Stale},
		"ranges 2\n1:0-0\n1:0-0\n": {err: fault.Invalid},
		"ranges 1\n0:0-\n":         {err: fault.Invalid},
		"ranges 1\n3:0-0\n":        {err: fault.NotFound},
	} {
		file, err := files.Open(t.Context(), "t/offset/ranges", vfs.OpenMode{Read: true, Write: true})
		require.NoError(t, err)
		var text []byte
		if _, err = file.Write([]byte(request)); err == nil {
			text, err = io.ReadAll(file)
		}
		assert.ErrorIs(t, errors.Join(err, file.Close()), want.err, "%q", request)
		assert.Equal(t, want.text, string(text), "%q", request)
	}
}

func TestAnUnfinishedRangeIsNoFragment(t *testing.T) {
	t.Parallel()
	found, err := tree.New(enginetest.InMemory(t, 1).Engine, tree.Options{}).Walk(t.Context(), "t/offset/ranges")
	require.NoError(t, err)
	content, err := found.(vfs.File).Load(t.Context(), nil)
	require.NoError(t, err)
	h, err := content.Open(t.Context(), vfs.OpenMode{Read: true, Write: true})
	require.NoError(t, err)
	defer h.Reader.Close()
	_, err = h.Writer.WriteAt(t.Context(), []byte("rang"), 0)
	require.NoError(t, err)
	assert.False(t, h.Writer.Pending())
	assert.Empty(t, h.Writer.Abandon())
}

// Without a mount, consume makes a tree for each batch that it handles.
func TestATreeThatHasReadRangesLeavesNothingBehind(t *testing.T) {
	f := enginetest.InMemory(t, 1)
	f.Append(0, batch.Record{Timestamp: enginetest.Epoch, Value: []byte("a")})
	objectsAfter := func(trees int) int {
		for range trees {
			file, err := tree.New(f.Engine, tree.Options{}).Open(t.Context(), "t/offset/ranges", vfs.OpenMode{Read: true, Write: true})
			require.NoError(t, err)
			_, err = io.WriteString(file, "ranges 1\n0:0\n")
			require.NoError(t, err)
			text, err := io.ReadAll(file)
			require.NoError(t, errors.Join(err, file.Close()))
			require.Equal(t, "a\n", string(text))
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapObjects)
	}
	const trees = 1000
	before := objectsAfter(10)
	assert.Less(t, objectsAfter(trees)-before, trees/2)
}
