package fusefs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/engine"
)

func TestMountEngineRefusesToHideFilesOrLieInItsSource(t *testing.T) {
	top := t.TempDir()
	e, err := engine.Open(t.Context(), filepath.Join(top, "data"), engine.Options{})
	require.NoError(t, err)
	defer e.Close()
	require.NoError(t, os.Mkdir(filepath.Join(top, "data", "inner"), 0o755))
	require.NoError(t, os.Symlink("data/inner", filepath.Join(top, "link")))
	for _, name := range []string{"f", "e", "d", "c", "b", "a"} {
		require.NoError(t, os.MkdirAll(filepath.Join(top, "full", name), 0o755))
	}
	require.NoError(t, os.WriteFile(filepath.Join(top, "full", "a", "file"), nil, 0o644))
	for name, want := range map[string]string{
		".": "overlap", "data": "overlap", "data/inner": "overlap", "link": "overlap", "missing": "no such file",
		"full": `would hide "a" "b" "c" "d" "e" and more`, "full/a/file": "is not a folder",
	} {
		server, err := MountEngine(e, filepath.Join(top, name), Options{})
		if err == nil {
			require.NoError(t, server.Close())
		}
		require.ErrorContains(t, err, want, name)
	}
}
