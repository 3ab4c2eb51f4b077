package watermark

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
)

// busyDisk lets a writer go on before each read.
type busyDisk struct {
	disk.OS
	write func()
}

func (d busyDisk) Open(path string, mode disk.Mode) (disk.File, error) {
	file, err := d.OS.Open(path, mode)
	return busyFile{file, d.write}, err
}

type busyFile struct {
	disk.File
	write func()
}

func (f busyFile) ReadAt(p []byte, at int64) (int, error) {
	f.write()
	return f.File.ReadAt(p, at)
}

func TestAWriterThatNeverPausesDoesNotHoldUpAReader(t *testing.T) {
	dir, end := t.TempDir(), int64(0)
	table := In(disk.OS{}, dir)
	defer func() { assert.NoError(t, table.Remove()) }()
	writer := table.Of([16]byte{1}, 0)
	write := func() {
		require.Less(t, end, int64(20), "the reader keeps reading")
		require.NoError(t, writer.Begin(end))
		end++
		require.NoError(t, writer.End(end))
	}
	write()
	var measured int64
	offset, err := In(busyDisk{write: write}, dir).Of([16]byte{1}, 0).Committed(func() error { measured = end; return nil })
	require.NoError(t, err)
	assert.GreaterOrEqual(t, offset, measured, "what was committed is shown")
	assert.LessOrEqual(t, offset, end)
}
