// Package test holds the tests that treat topicfs as a whole: the real binary, on a real mount.
package test

import (
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "topicfs"

// layers lists the product's packages from the top down. A package imports only from layers below
// its own, and from its own folder's subfolders, which rank with it unless they are listed.
var layers = [][]string{
	{"."},
	{"internal/app"},
	{"fusefs", "internal/listener"},
	{"internal/vfs/tree"},
	{"internal/keeper"},
	{"internal/vfs/view", "internal/vfs/ingest"},
	{"internal/vfs/format"},
	{"internal/vfs"},
	{"internal/enginetest"},
	{"engine"},
	{"internal/keys"},
	{"internal/produce"},
	{"internal/groups", "internal/source/folders"},
	{"internal/source/archived"},
	{"internal/source/local", "internal/source/broker", "internal/source/cluster"},
	{"internal/source"},
	{"retention", "internal/archive", "internal/auth"},
	{"partition"},
	{"segment"},
	{"internal/base"},
}

// confined maps a library to the one package that may know of it.
var confined = map[string]string{
	"github.com/hanwen/go-fuse": "fusefs",
	"github.com/aws":            "internal/base/objects",
	// franz-go's codecs are for all; its client is not.
	"github.com/twmb/franz-go/pkg/kgo":  "internal/source/cluster",
	"github.com/twmb/franz-go/pkg/kadm": "internal/source/cluster",
	"github.com/twmb/franz-go/pkg/sasl": "internal/source/cluster",
}

func TestImportsFollowTheDesign(t *testing.T) {
	root := os.DirFS("..")
	files := productFiles(t, root)
	require.NotEmpty(t, files)
	for _, file := range files {
		if _, _, ranked := rank(path.Dir(file)); !ranked {
			t.Errorf("%s: its package has no place among the layers", file)
			continue
		}
		source, err := fs.ReadFile(root, file)
		require.NoError(t, err)
		parsed, err := parser.ParseFile(token.NewFileSet(), file, source, parser.ImportsOnly)
		require.NoError(t, err)
		for _, spec := range parsed.Imports {
			imported, err := strconv.Unquote(spec.Path.Value)
			require.NoError(t, err)
			assert.NoError(t, checkImport(path.Dir(file), imported), file)
		}
	}
}

func TestTheDesignCheckCatchesWrongImports(t *testing.T) {
	for _, c := range []struct {
		from, imported string
		allowed        bool
	}{
		{"partition", "topicfs/segment", true},
		{"segment", "topicfs/partition", false},
		{"internal/source/local", "topicfs/engine", false},
		{"internal/source/local", "topicfs/internal/source/cluster", false},
		{"internal/source/cluster", "topicfs/internal/source/cluster/spool", true},
		{"internal/base/disk/fake", "topicfs/internal/base/disk", true},
		{"internal/base/disk/fake", "topicfs/segment", false},
		{"internal/app/daemon", "topicfs/fusefs", true},
		{"fusefs", "topicfs/internal/app/daemon", false},
		{"internal/vfs/ingest", "topicfs/internal/vfs/format", true},
		{"internal/vfs/ingest", "topicfs/internal/vfs/view", false},
		{"internal/vfs/format", "topicfs/internal/base/batch", true},
		{"internal/vfs/format", "topicfs/engine", false},
		{"internal/vfs/format", "topicfs/segment", false},
		{"engine", "topicfs/internal/vfs/format", false},
		{"engine", "topicfs/internal/unranked", false},
		{"engine", "topicfs/test/internal/harness", false},
		{"fusefs", "github.com/hanwen/go-fuse/v2/fs", true},
		{"internal/app/cli", "github.com/hanwen/go-fuse/v2/fuse", false},
		{"engine", "github.com/twmb/franz-go/pkg/kgo", false},
	} {
		assert.Equal(t, c.allowed, checkImport(c.from, c.imported) == nil, "%s imports %s", c.from, c.imported)
	}
}

func checkImport(from, imported string) error {
	home, level, _ := rank(from)
	for library, owner := range confined {
		if within(imported, library) && !within(from, owner) {
			return fmt.Errorf("only %s may import %s", owner, library)
		}
	}
	target, ours := strings.CutPrefix(imported, module+"/")
	if !ours {
		return nil
	}
	if home == "internal/vfs/format" && !within(target, home) && !within(target, "internal/base") {
		return fmt.Errorf("%s imports %s, but a format may know no engine", from, target)
	}
	targetHome, targetLevel, ranked := rank(target)
	if ranked && (targetHome == home || targetLevel > level) {
		return nil
	}
	return fmt.Errorf("%s imports %s, which is not below it", from, target)
}

// rank finds the nearest listed folder that holds dir, and its layer.
func rank(dir string) (home string, level int, ranked bool) {
	for i, layer := range layers {
		for _, listed := range layer {
			if within(dir, listed) && len(listed) > len(home) {
				home, level, ranked = listed, i, true
			}
		}
	}
	return home, level, ranked
}

func within(name, folder string) bool {
	return name == folder || strings.HasPrefix(name, folder+"/")
}

// productFiles lists the Go files that are neither tests nor examples.
func productFiles(t *testing.T, root fs.FS) []string {
	t.Helper()
	var files []string
	require.NoError(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case slices.Contains([]string{".git", "test", "docs", "dist", "data", "mnt"}, name) && entry.IsDir(),
			entry.Name() == "testdata":
			return fs.SkipDir
		case strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go"):
			files = append(files, name)
		}
		return nil
	}))
	return files
}
