// Package markdown reads the project's own pages, so that tests can run their examples and follow
// their links.
//
// A code block marked `console` is a piece of a transcript. One with a file name after its language,
// as in `python orders.py`, is a file that the transcript may use.
package markdown

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/russross/blackfriday/v2"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// A Page is one Markdown file.
type Page struct {
	// Path is relative to the top of the repository.
	Path string
	// Intro is all before the first second-level heading, and Sections the rest.
	Intro    Section
	Sections []Section
	// Anchors names every heading, as a link would.
	Anchors []string
	Links   []Link
}

// A Section runs from one second-level heading to the next.
type Section struct {
	Anchor     string
	Transcript string
	Files      []txtar.File
}

// A Link is the target of a link or an image.
type Link struct {
	Target  string
	InTable bool
}

// Manual returns the README and then every page under docs/.
func Manual(t testing.TB) []Page {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(harness.Root(), "docs", "*.md"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	pages := []Page{Read(t, "README.md")}
	for _, file := range files {
		pages = append(pages, Read(t, filepath.Join("docs", filepath.Base(file))))
	}
	return pages
}

// Read parses the page at a path that is relative to the top of the repository.
func Read(t testing.TB, path string) Page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(), path))
	require.NoError(t, err)

	page := Page{Path: path}
	section := &page.Intro
	inTable := false
	parser := blackfriday.New(blackfriday.WithExtensions(blackfriday.FencedCode | blackfriday.Tables | blackfriday.NoIntraEmphasis))
	parser.Parse(text).Walk(func(node *blackfriday.Node, entering bool) blackfriday.WalkStatus {
		switch {
		case node.Type == blackfriday.Table:
			inTable = entering
		case !entering:
		case node.Type == blackfriday.Heading:
			page.Anchors = append(page.Anchors, anchor(node))
			if node.Level == 2 {
				page.Sections = append(page.Sections, Section{Anchor: anchor(node)})
				section = &page.Sections[len(page.Sections)-1]
			}
		case node.Type == blackfriday.Link || node.Type == blackfriday.Image:
			page.Links = append(page.Links, Link{Target: string(node.Destination), InTable: inTable})
		case node.Type == blackfriday.CodeBlock:
			section.add(node)
		}
		return blackfriday.GoToNext
	})
	return page
}

// Examples returns each section that has a transcript, after the introduction; or else the introduction alone, if that has one.
func (p Page) Examples() (examples []Section) {
	for _, section := range p.Sections {
		if section.Transcript != "" {
			section.Transcript = p.Intro.Transcript + section.Transcript
			section.Files = slices.Concat(p.Intro.Files, section.Files)
			examples = append(examples, section)
		}
	}
	if examples == nil && p.Intro.Transcript != "" {
		return []Section{p.Intro}
	}
	return examples
}

func (s *Section) add(block *blackfriday.Node) {
	language, name, _ := strings.Cut(string(block.Info), " ")
	if language == "console" {
		s.Transcript += string(block.Literal) + "\n"
	} else if name != "" {
		s.Files = append(s.Files, txtar.File{Name: name, Data: block.Literal})
	}
}

var punctuation = regexp.MustCompile(`[^\pL\pN _-]`)

// anchor names a heading by GitHub's rule.
func anchor(heading *blackfriday.Node) string {
	var text strings.Builder
	heading.Walk(func(node *blackfriday.Node, _ bool) blackfriday.WalkStatus {
		text.Write(node.Literal)
		return blackfriday.GoToNext
	})
	return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(text.String()), ""), " ", "-")
}
