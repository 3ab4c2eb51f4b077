package fragments

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
)

func TestForgettingReachesBothFilesAndOnlyTheChosen(t *testing.T) {
	folder := t.TempDir() + "/not/yet"
	f := In(disk.OS{}, folder)
	keep := func(path, value string) {
		_, err := f.Keep(time.Unix(0, 0), path, "a test", []byte(value), len(value))
		require.NoError(t, err)
	}
	both := func() (text string) {
		for _, name := range []string{f.path + oldSuffix, f.path} {
			content, err := disk.ReadFile(disk.OS{}, name)
			require.NoError(t, err)
			text += string(content)
		}
		return text
	}
	keep("a/append", "old-of-a")
	keep("ab/keys/k", "old-of-k")
	require.NoError(t, f.Forget("none"))
	for range maxFileBytes / maxValueBytes {
		keep("filler/append", strings.Repeat("x", maxValueBytes))
	}
	keep("a/0/append", "new-of-a")
	keep("ab/keys/k2", "new-of-k2")

	require.NoError(t, f.ForgetTopic("filler"))
	require.NoError(t, f.ForgetTopic("a"))
	require.NotContains(t, both(), "of-a")
	require.Contains(t, both(), "old-of-k")
	keep("ab/keys/k", "new-of-k")
	require.NoError(t, f.Forget("ab/keys/k"))
	require.JSONEq(t, `{"time":"1970-01-01T00:00:00.000Z","path":"ab/keys/k2","cause":"a test","size":9,"value":"new-of-k2"}`, both())
}
