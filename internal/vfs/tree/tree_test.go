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
	"topicfs/internal/base/alloctest"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
)

var noon = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)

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

func TestAStagedFileTakesOnlyAFormat(t *testing.T) {
	tree := newTestTree(t)
	for name, want := range map[string]error{
		"append.staged": nil, "append.kv.staged": nil, "append.raw.staged": nil,
		"append.at-0.staged": fault.NotFound, "append.receipts.staged": fault.NotFound, "append.staged.receipts": fault.NotFound,
	} {
		_, err := tree.Walk(t.Context(), "t/0/"+name)
		assert.ErrorIs(t, err, want, name)
	}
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
	require.Len(t, lines, 1000+1)
	assert.Equal(t, []string{"500", `cause\x09with\x0acontrols`, "see .topicfs/help"}, strings.Split(lines[0], "\t")[1:])

	var text strings.Builder
	require.NoError(t, drain(t.Context(), opened.(vfs.Reader), &text, make([]byte, 1000)))
	assert.Equal(t, 1500, strings.Count(text.String(), "\n"), "an open file loses no line")
	assert.Equal(t, text.Len(), sizeOf(t, opened))
	report(1500, 1700)
	assert.ErrorIs(t, drain(t.Context(), opened.(vfs.Reader), io.Discard, make([]byte, 1000)), fault.Stale)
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

// FuzzViewNames wants any name to be absent, with a remedy, or a slice of the log with a true size.
func FuzzViewNames(f *testing.F) {
	for _, name := range []string{
		"1", "0-1.kv", "-2", "1-.jsonl", "2.raw", "9223372036854775807", "0-9223372036854775807", "-9223372036854775807",
		"-15m", "..2026-12-25", "2026-12-25 10:30..1h", "1798200000..", "..", "9999999999999", "0-.follow",
		"14:05..+5m", "1h..+99999999999d",
	} {
		f.Add(name)
	}
	tree := newTestTree(f)
	write(f, tree, "t/0/append", "a\nb\nc\n")
	f.Fuzz(func(t *testing.T, name string) {
		ctx := context.Background()
		for _, path := range []string{"t/0/offset", "t/0/time", "t/time", "t/offset"} {
			folder, err := tree.Walk(ctx, path)
			require.NoError(t, err)
			node, err := folder.(vfs.Folder).Lookup(ctx, name)
			var content vfs.Content
			if err == nil {
				content, err = node.(vfs.File).Load(ctx, nil)
			}
			if err != nil {
				require.ErrorIs(t, err, fault.NotFound)
				continue
			}
			stat, err := content.Stat(ctx)
			content.Close()
			require.NoError(t, err)
			if _, form := format.CutSuffix(name); !node.Flags().Follows && name != ".." {
				text := cat(t, tree, node.Path())
				require.EqualValues(t, len(text), stat.Size)
				require.Contains(t, cat(t, tree, "t/log"+strings.TrimSuffix(form.Suffix(), ".raw")), text)
			}
		}
	})
}

func TestAPartIsFinalOnceALaterOneHasBegun(t *testing.T) {
	tree := newTestTree(t)
	write(t, tree, "t/append", "a\n")
	part := load(t, tree, "t/0/parts/00000000000000000000.txt", nil)
	check := func(size int64, final bool) {
		t.Helper()
		stat, err := part.Stat(t.Context())
		require.NoError(t, err)
		assert.Equal(t, vfs.Stat{Size: size, Modified: stat.Modified, Final: final}, stat)
	}
	check(2, false)
	write(t, tree, "t/append", "b\n")
	write(t, tree, "t/ctl", "roll")
	write(t, tree, "t/append", "c\n")
	check(4, true)
}

func TestAPartCostsNothingForTheOtherSegments(t *testing.T) {
	tree := newTestTree(t)
	write(t, tree, "t/config", "segment.bytes=1024")
	allocatedAfterAdding := func(segments int) int {
		write(t, tree, "t/append", strings.Repeat(strings.Repeat("x", 900)+"\n", segments))
		return alloctest.MinBytes(50, func() { sizeOf(t, load(t, tree, "t/0/parts/00000000000000000001.txt", nil)) })
	}
	few := allocatedAfterAdding(10)
	assert.Less(t, allocatedAfterAdding(90), few*3/2)
}
