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
	for name, want := range map[string]string{
		".": "is not empty", "data": "is not empty", "data/inner": "lies in", "link": "lies in", "missing": "no such file",
	} {
		server, err := MountEngine(e, filepath.Join(top, name), Options{})
		if err == nil {
			require.NoError(t, server.Close())
		}
		require.ErrorContains(t, err, want, name)
	}
}
