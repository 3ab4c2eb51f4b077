package disk_test

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/internal/base/disk"
)

func TestBlocksThatAreAllocatedAheadAreFewAndUnseen(t *testing.T) {
	const metadataBytes = 64 << 10
	path := filepath.Join(t.TempDir(), "log")
	file, err := disk.OS{}.Open(path, disk.Create)
	require.NoError(t, err)
	defer file.Close()

	var written []byte
	for i := 0; len(written) < 24<<20; i++ {
		piece := bytes.Repeat([]byte{byte(1 + i%255)}, []int{100, 40 << 10, 70_001, 300_000}[i%4])
		_, err := file.WriteAt(piece, int64(len(written)))
		require.NoError(t, err)
		written = append(written, piece...)
		if i%50 == 49 { // as a failed append does
			written = written[:len(written)-len(piece)]
			require.NoError(t, file.Truncate(int64(len(written))))
		}

		var stat syscall.Stat_t
		require.NoError(t, syscall.Stat(path, &stat))
		require.EqualValues(t, len(written), stat.Size)
		var fs syscall.Statfs_t
		require.NoError(t, syscall.Statfs(path, &fs))
		if fs.Type == unix.EXT4_SUPER_MAGIC { // others allocate ahead by themselves
			require.LessOrEqual(t, stat.Blocks*512-stat.Size, min(stat.Size/16, 1<<20)+metadataBytes)
		}
	}
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(written, stored))
}
