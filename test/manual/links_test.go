package manual

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/markdown"
)

func TestEveryRelativeLinkResolves(t *testing.T) {
	followed := 0
	for _, page := range markdown.Manual(t) {
		for _, link := range page.Links {
			target, err := url.Parse(link.Target)
			require.NoError(t, err, page.Path)
			if target.IsAbs() {
				continue
			}
			followed++
			path := page.Path
			if target.Path != "" {
				path = filepath.Join(filepath.Dir(page.Path), target.Path)
			}
			_, err = os.Stat(filepath.Join(harness.Root(), path))
			if assert.NoError(t, err, "%s links to %s", page.Path, link.Target) && target.Fragment != "" {
				assert.Contains(t, markdown.Read(t, path).Anchors, target.Fragment, "%s links to %s", page.Path, link.Target)
			}
		}
	}
	assert.NotZero(t, followed)
}

func TestEveryPageIsInTheReadmesTable(t *testing.T) {
	pages := markdown.Manual(t)
	readme, docs := pages[0], pages[1:]
	for _, page := range docs {
		assert.Contains(t, readme.Links, markdown.Link{Target: page.Path, InTable: true})
	}
}
