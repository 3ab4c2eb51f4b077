package viewfile

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format/schema"
	"topicfs/internal/vfs/tree/node"
)

// cluster is the one partition of a local topic whose traits say that it is on a cluster.
type cluster struct {
	t       *testing.T
	fixture *enginetest.Fixture
	files   *Files
	at      node.Base
}

func newCluster(t *testing.T) *cluster {
	fixture := enginetest.InMemory(t, 1)
	env := node.NewEnv(fixture.Engine, slog.New(slog.DiscardHandler), fixture.Now)
	env.Traits.CostlySizes, env.Traits.Remote = true, true
	c := &cluster{t: t, fixture: fixture, files: New(new(schema.Registry), false), at: node.Root(env)}
	c.at.SetTopics(fixture.Topic)
	c.at.Partition = 0
	return c
}

func (c *cluster) append(text string) {
	var records []batch.Record
	for line := range strings.Lines(text) {
		records = append(records, batch.Record{Timestamp: enginetest.Epoch, Value: []byte(strings.TrimSuffix(line, "\n"))})
	}
	c.fixture.Append(0, records...)
}

// file finds a log, or else a name in offset/.
func (c *cluster) file(name string) *viewFile {
	found, err := c.files.Lookup(&c.at, name)
	require.NoError(c.t, err)
	if log, ok := found.(logFile); ok {
		return log.viewFile
	}
	found, err = c.files.Folder(c.at, "offset").Lookup(c.t.Context(), name)
	require.NoError(c.t, err)
	return found.(*viewFile)
}

func (c *cluster) load(name string) vfs.Content {
	content, err := c.file(name).Load(c.t.Context(), nil)
	require.NoError(c.t, err)
	c.t.Cleanup(content.Close)
	return content
}

func (c *cluster) cat(name string) string {
	reader, err := c.file(name).OpenStream(c.t.Context())
	require.NoError(c.t, err)
	defer reader.Close()
	var text strings.Builder
	require.NoError(c.t, drain(c.t.Context(), reader, &text, make([]byte, 64<<10)))
	return text.String()
}

// drain reads from position 0 to the end or an error.
func drain(ctx context.Context, r vfs.Reader, w io.Writer, buffer []byte) error {
	for position := int64(0); ; {
		n, err := r.Read(ctx, buffer, position)
		if n == 0 {
			return err
		}
		_, _ = w.Write(buffer[:n]) // it is in memory
		position += int64(n)
	}
}

func sizeOf(t *testing.T, content vfs.Content) int {
	t.Helper()
	stat, err := content.Stat(t.Context())
	require.NoError(t, err)
	return int(stat.Size)
}

func TestACostlySourceIsMeasuredOnlyOnceOpened(t *testing.T) {
	c := newCluster(t)
	c.append("a\nb\n")
	content := c.load("log.jsonl")
	estimate, size := sizeOf(t, content), len(c.cat("log.jsonl"))
	require.Greater(t, estimate, size)
	assert.Nil(t, content.(*estimated).text.Load())

	handle, err := content.Open(t.Context(), vfs.OpenMode{Read: true})
	require.NoError(t, err)
	assert.True(t, handle.Resized)
	assert.Equal(t, size, sizeOf(t, content))
	handle.Reader.Close()
	assert.Equal(t, size, sizeOf(t, content), "the true size stands until the log changes")
	c.append("c\n")
	assert.Greater(t, sizeOf(t, content), size)
	assert.Nil(t, content.(*estimated).text.Load())
}

func TestAViewTooLargeToSeekInIsReadFromFrontToBack(t *testing.T) {
	c := newCluster(t)
	c.append("a\nb\nc\n")
	handle, err := c.load("log").(*estimated).openFrontToBack(t.Context(), vfs.OpenMode{}, fault.Unseekable)
	require.NoError(t, err)
	defer handle.Reader.Close()
	c.append("after the open\n")

	_, err = handle.Reader.Read(t.Context(), make([]byte, 2), 4)
	assert.ErrorIs(t, err, fault.Unseekable)
	assert.Contains(t, fault.RemedyOf(err), enginetest.TopicName+"/0/offset/-1000")
	_, err = handle.Reader.Fill(t.Context(), make([]byte, 2), 0)
	assert.ErrorIs(t, err, vfs.ErrNoPages)
	var text strings.Builder
	require.NoError(t, drain(t.Context(), handle.Reader, &text, make([]byte, 3)))
	assert.Equal(t, "a\nb\nc\n", text.String())
}

func TestExactSizesCountAViewThatIsTooLargeForTheCache(t *testing.T) {
	c := newCluster(t)
	c.files.exactSizes = true
	c.append("a\nb\nc\n")
	for _, path := range []string{"log.jsonl", "1-", "1-1.kv"} {
		content := c.load(path).(*estimated)
		assert.Equal(t, len(c.cat(path)), sizeOf(t, content), path)
		assert.Nil(t, content.text.Load(), "it must not pin the cache")
		content.tooLarge.Store(true)
		for range 2 {
			c.append("more\n")
			assert.Equal(t, len(c.cat(path)), sizeOf(t, content), path)
		}
	}
}

func TestAStreamedViewHasACloserEstimateWhileItIsOpen(t *testing.T) {
	c := newCluster(t)
	c.append(strings.Repeat("a\n", 200_000))
	content := c.load("log.jsonl").(*estimated)
	size, closed := len(c.cat("log.jsonl")), sizeOf(t, content)
	handle, err := content.openFrontToBack(t.Context(), vfs.OpenMode{}, fault.Unseekable)
	require.NoError(t, err)
	assert.Greater(t, sizeOf(t, content), size)
	assert.Less(t, sizeOf(t, content), 8*size)
	handle.Reader.Close()
	assert.Equal(t, closed, sizeOf(t, content))
}
