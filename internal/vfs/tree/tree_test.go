package tree

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// newTestTree returns the tree of a new folder with a topic t, at a clock that stands still.
func newTestTree(t testing.TB) *Tree {
	now := func() time.Time { return noon }
	e, err := engine.Open(context.Background(), t.TempDir(), engine.Options{Now: now, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	tree := New(e, Options{Now: now})
	require.NoError(t, tree.Root().Mkdir(context.Background(), "t", engine.Access{Mode: 0o755}))
	return tree
}

func write(t testing.TB, tree *Tree, path, text string) {
	t.Helper()
	require.NoError(t, tree.Append(context.Background(), path, strings.NewReader(text), nil))
}

func cat(t testing.TB, tree *Tree, path string) string {
	t.Helper()
	var text strings.Builder
	require.NoError(t, tree.Cat(context.Background(), path, &text))
	return text.String()
}

func load(t *testing.T, tree *Tree, path string, previous vfs.Content) vfs.Content {
	t.Helper()
	node, err := tree.Walk(t.Context(), path)
	require.NoError(t, err)
	content, err := node.(vfs.File).Load(t.Context(), previous)
	require.NoError(t, err)
	t.Cleanup(content.Close)
	return content
}

func sizeOf(t *testing.T, content vfs.Content) int {
	t.Helper()
	stat, err := content.Stat(t.Context())
	require.NoError(t, err)
	return int(stat.Size)
}

func TestPathsWorkWithoutAMount(t *testing.T) {
	tree := newTestTree(t)
	var receipts strings.Builder
	require.NoError(t, tree.Append(t.Context(), "/t/append.kv.receipts", strings.NewReader("a\t1\nb\t2"), &receipts))
	assert.Equal(t, "0 0\n0 1\n", receipts.String())
	write(t, tree, "t/config", "cleanup.policy=compact")
	write(t, tree, "t/keys/a", "new")
	assert.Equal(t, "a\t1\nb\t2\na\tnew\n", cat(t, tree, "t/0/../log.kv"))
	assert.Equal(t, "new", cat(t, tree, "t/keys/a"))
	names, err := tree.List(t.Context(), "t/keys/")
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "b"}, names)

	assert.ErrorIs(t, tree.Cat(t.Context(), "t", io.Discard), fault.Invalid)
	assert.ErrorIs(t, tree.Cat(t.Context(), "t/log/x", io.Discard), fault.NotFound)
	assert.ErrorIs(t, tree.Append(t.Context(), "t/log", strings.NewReader("x\n"), nil), fault.Denied)
	_, err = tree.List(t.Context(), "t/0/offset/9")
	assert.ErrorIs(t, err, fault.NotFound)
}

func TestInputThatBreaksOffStoresNoFragment(t *testing.T) {
	tree := newTestTree(t)
	in := io.MultiReader(strings.NewReader("whole\nfragm"), iotest.ErrReader(io.ErrClosedPipe))
	assert.ErrorIs(t, tree.Append(t.Context(), "t/append", in, nil), io.ErrClosedPipe)
	assert.Equal(t, "whole\n", cat(t, tree, "t/log"))
}

func TestContentIsKeptUntilItsBytesWouldShift(t *testing.T) {
	tree := newTestTree(t)
	write(t, tree, "t/config", "partitions=2")
	write(t, tree, "t/0/append", "a\nb\n")
	contents := map[string]vfs.Content{}
	kept := func(path string) bool {
		previous := contents[path]
		contents[path] = load(t, tree, path, previous)
		sizeOf(t, contents[path])
		return contents[path] == previous
	}
	for _, path := range []string{"t/log", "t/0/log", "t/0/offset/-1"} {
		kept(path)
	}
	write(t, tree, "t/0/append", "c\n")
	assert.True(t, kept("t/0/log"))
	assert.False(t, kept("t/0/offset/-1"))
	kept("t/log")
	write(t, tree, "t/1/append.jsonl", fmt.Sprintf(`{"value":"late","timestamp":%d}`, noon.UnixMilli()-1))
	assert.False(t, kept("t/log"), "a fresh merge puts the late record first")
	write(t, tree, "t/0/ctl", "delete-before 1")
	assert.False(t, kept("t/0/log"))
}

func TestACostlySourceIsMeasuredOnlyOnceOpened(t *testing.T) {
	tree := newTestTree(t)
	pretendCluster(tree)
	write(t, tree, "t/append", "a\nb\n")
	content := load(t, tree, "t/log.jsonl", nil)
	estimate, size := sizeOf(t, content), len(cat(t, tree, "t/log.jsonl"))
	require.Greater(t, estimate, size)
	assert.Nil(t, content.(*estimated).text.Load())

	handle, err := content.Open(t.Context(), vfs.OpenMode{Read: true})
	require.NoError(t, err)
	assert.True(t, handle.Resized)
	assert.Equal(t, size, sizeOf(t, content))
	handle.Reader.Close()
	assert.Equal(t, size, sizeOf(t, content), "the true size stands until the log changes")
	write(t, tree, "t/append", "c\n")
	assert.Greater(t, sizeOf(t, content), size)
	assert.Nil(t, content.(*estimated).text.Load())
}

func TestAViewTooLargeToSeekInIsReadFromFrontToBack(t *testing.T) {
	tree := newTestTree(t)
	write(t, tree, "t/append", "a\nb\nc\n")
	pretendCluster(tree)
	handle, err := load(t, tree, "t/0/log", nil).(*estimated).openFrontToBack(t.Context(), fault.Unseekable)
	require.NoError(t, err)
	defer handle.Reader.Close()
	write(t, tree, "t/append", "after the open\n")

	_, err = handle.Reader.Read(t.Context(), make([]byte, 2), 4)
	assert.ErrorIs(t, err, fault.Unseekable)
	assert.Contains(t, fault.RemedyOf(err), "t/0/offset/-1000")
	_, err = handle.Reader.Fill(t.Context(), make([]byte, 2), 0)
	assert.ErrorIs(t, err, vfs.ErrNoPages)
	var text strings.Builder
	require.NoError(t, drain(t.Context(), handle.Reader, &text, make([]byte, 3)))
	assert.Equal(t, "a\nb\nc\n", text.String())
}

func TestErrorsKeepsTheLastThousand(t *testing.T) {
	tree := newTestTree(t)
	report := func(first, end int) {
		for n := first; n < end; n++ {
			tree.Report(fmt.Sprint(n), fault.Invalid.Errorf("cause\twith\ncontrols"))
		}
	}
	report(0, 600)
	opened := load(t, tree, ".topicfs/errors", nil)
	report(600, 1500)
	lines := strings.Split(cat(t, tree, ".topicfs/errors"), "\n")
	require.Len(t, lines, keptErrors+1)
	assert.Equal(t, []string{"500", `cause\x09with\x0acontrols`, "see .topicfs/help"}, strings.Split(lines[0], "\t")[1:])

	var text strings.Builder
	require.NoError(t, drain(t.Context(), opened.(vfs.Reader), &text, make([]byte, 1000)))
	assert.Equal(t, 1500, strings.Count(text.String(), "\n"), "an open file loses no line")
	assert.Equal(t, text.Len(), sizeOf(t, opened))
	report(1500, 1700)
	assert.ErrorIs(t, drain(t.Context(), opened.(vfs.Reader), io.Discard, make([]byte, 1000)), fault.Stale)
}
