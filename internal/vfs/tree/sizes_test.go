package tree

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
)

func pretendCluster(tree *Tree) { tree.traits.CostlySizes, tree.traits.Remote = true, true }

func TestExactSizesCountAViewThatIsTooLargeForTheCache(t *testing.T) {
	tree := newTestTree(t)
	pretendCluster(tree)
	tree.opts.ExactSizes = true
	write(t, tree, "t/append", "a\nb\nc\n")
	for _, path := range []string{"t/log.jsonl", "t/0/offset/1-", "t/0/offset/1-1.kv"} {
		content := load(t, tree, path, nil).(*fetched)
		assert.Equal(t, len(cat(t, tree, path)), sizeOf(t, content), path)
		assert.Nil(t, content.text.Load(), "it must not pin the cache")
		content.tooLarge.Store(true)
		for range 2 {
			write(t, tree, "t/append", "more\n")
			assert.Equal(t, len(cat(t, tree, path)), sizeOf(t, content), path)
		}
	}
}

func TestAStreamedViewHasACloserEstimateWhileItIsOpen(t *testing.T) {
	tree := newTestTree(t)
	pretendCluster(tree)
	write(t, tree, "t/append", strings.Repeat("a\n", 200_000))
	content := load(t, tree, "t/log.jsonl", nil).(*estimated)
	size, closed := len(cat(t, tree, "t/log.jsonl")), sizeOf(t, content)
	handle, err := content.openFrontToBack(t.Context(), fault.Unseekable)
	require.NoError(t, err)
	assert.Greater(t, sizeOf(t, content), size)
	assert.Less(t, sizeOf(t, content), 8*size)
	handle.Reader.Close()
	assert.Equal(t, closed, sizeOf(t, content))
}
