package kernel

import (
	"log/slog"
	"strings"
	"testing"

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
