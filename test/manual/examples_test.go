// Package manual runs the manual's examples straight from the Markdown, and follows its links.
package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/markdown"
	"topicfs/test/internal/transcript"
)

// TestExamples runs each section that has a console block, after its page's introduction and on a
// mount of its own.
//
// What the reader is taken to have already, and any further checks, go in a frame: a transcript in
// testdata named PAGE.txtar or PAGE_SECTION.txtar, whose line "% example" stands for the example.
// After that line, $last_command holds the example's last command.
func TestExamples(t *testing.T) {
	unused, err := filepath.Glob("testdata/*.txtar")
	require.NoError(t, err)
	scripts := t.TempDir()
	var pagesRun []string
	for _, page := range markdown.Manual(t) {
		pageName := strings.TrimSuffix(filepath.Base(page.Path), ".md")
		for _, example := range page.Examples() {
			name := strings.TrimSuffix(pageName+"_"+example.Anchor, "_")
			frame, path := findFrame(t, name, pageName)
			unused = slices.DeleteFunc(unused, func(other string) bool { return other == path })
			require.NoError(t, os.WriteFile(filepath.Join(scripts, name+".txtar"), framed(example, frame), 0o644))
			pagesRun = append(pagesRun, pageName)
		}
	}
	assert.Empty(t, unused, "these frames match no example")
	assert.Subset(t, pagesRun, []string{"README", "groups", "languages", "operating", "recipes"})
	transcript.Run(t, transcript.Local(), filepath.Join(scripts, "*.txtar"))
}

const exampleLine = "% example\n"

// findFrame returns the first of the named frames that exists, or one that adds nothing.
func findFrame(t *testing.T, names ...string) (frame *txtar.Archive, path string) {
	t.Helper()
	for _, name := range names {
		path := filepath.Join("testdata", name+".txtar")
		frame, err := txtar.ParseFile(path)
		if !os.IsNotExist(err) {
			require.NoError(t, err)
			require.Contains(t, string(frame.Comment), exampleLine, path)
			return frame, path
		}
	}
	return &txtar.Archive{Comment: []byte(exampleLine)}, ""
}

var (
	outsidePrograms = regexp.MustCompile(`\b(cc|java|jq|lnav|node|python3)\b`)
	commandLines    = regexp.MustCompile(`(?m)^\$ (.*)$`)
)

func framed(example markdown.Section, frame *txtar.Archive) []byte {
	commands := commandLines.FindAllStringSubmatch(example.Transcript, -1)
	remember := fmt.Sprintf("$ read -r last_command <<'EOF'\n> %s\n> EOF\n", commands[len(commands)-1][1])
	text := strings.Replace(string(frame.Comment), exampleLine, example.Transcript+remember, 1)
	needs := append([]string{"bash"}, outsidePrograms.FindAllString(text, -1)...)
	return txtar.Format(&txtar.Archive{
		Comment: fmt.Appendf(nil, "%% need %s\n%% mount\n%s", strings.Join(needs, " "), text),
		Files:   slices.Concat(example.Files, frame.Files),
	})
}
