package kernel

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// .topicfs/errors keeps warnings, and nothing below them.
func TestADeviceErrorIsAWarning(t *testing.T) {
	var text strings.Builder
	log := slog.New(slog.NewTextHandler(&text, &slog.HandlerOptions{Level: slog.LevelWarn}))
	broken := &Conn{device: -1, log: log, mountpoint: "/mnt/topics"}
	const tries = 100
	for range tries {
		broken.DropAttributes(1)
	}
	require.Contains(t, text.String(), `msg="the FUSE device: writev: bad file descriptor" path=/mnt/topics`)
	require.Less(t, strings.Count(text.String(), "\n"), tries/2)
}

// The files that were open at an unmount are finished afterwards, and that sends notifications.
func TestANotificationAfterTheUnmountDoesNothing(t *testing.T) {
	if _, err := os.Stat(Device); err != nil {
		t.Skip("needs FUSE")
	}
	var text strings.Builder
	mountpoint := t.TempDir()
	c, err := Mount(emptyFilesystem{RawFileSystem: fuse.NewDefaultRawFileSystem()}, mountpoint, Options{
		Source: "test", Log: slog.New(slog.NewTextHandler(&text, nil)),
	})
	require.NoError(t, err)
	require.NoError(t, Detach(mountpoint))
	require.Eventually(t, c.isDisconnected, 10*time.Second, time.Millisecond)
	c.DropAttributes(fuse.FUSE_ROOT_ID)
	assert.Empty(t, text.String())

	c.Serve() // which closes the device
	segment, err := os.Create(filepath.Join(t.TempDir(), "segment"))
	require.NoError(t, err)
	defer segment.Close()
	c.device = int(segment.Fd()) // as if the file had got the device's number
	c.DropAttributes(fuse.FUSE_ROOT_ID)
	content, err := os.ReadFile(segment.Name())
	require.NoError(t, err)
	assert.Empty(t, content)
}

// emptyFilesystem can answer only the handshake.
type emptyFilesystem struct {
	fuse.RawFileSystem
	unanswered
}

type unanswered struct{ Filesystem }

func (emptyFilesystem) Restoring() bool { return false }
