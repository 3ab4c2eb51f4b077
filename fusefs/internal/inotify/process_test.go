package inotify

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// After an unmount, the mount point may show real files of the same names.
func TestTheHelperChangesNoRealFile(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "old"), nil, 0o644))
	require.Error(t, Remove.do(dir, "old"))
	require.Error(t, Create.do(dir, "new"))
	require.FileExists(t, filepath.Join(dir, "old"))
	require.NoFileExists(t, filepath.Join(dir, "new"))
}
