package folders

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
)

func TestCommasSeparateFoldersUnlessTheyAreInANameThatExists(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("x,y", 0o700))
	for name, want := range map[string][]string{
		"data":          {"data"},
		"x,y":           {"x,y"},
		"x,y/new/data":  {"x,y/new/data"},
		"a,b":           {"a", "b"},
		"/d1/k, /d2/k,": {"/d1/k", "/d2/k"},
		",":             {","},
	} {
		assert.Equal(t, want, Split(name), name)
	}
	_, err := Recognize(disk.OS{}, Split("da,ta"))
	assert.ErrorContains(t, err, "one of the listed folders cannot be opened")
}
