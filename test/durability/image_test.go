package durability

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

// quickFolder names a data folder for a test that does not depend on the disk. It
// lies in memory where that is allowed, which saves many thousands of syncs.
func quickFolder(box *harness.Box) string {
	box.Sh(`mkdir quick`)
	if os.Geteuid() == 0 {
		box.Try(`mount -t tmpfs -o size=1g tmpfs quick`)
	}
	return "quick/data"
}

// image is an ext4 filesystem of the test's own, in a file, mounted on "disk" in its box.
type image struct {
	t   *testing.T
	box *harness.Box
}

func newImage(t *testing.T, box *harness.Box, megabytes int) image {
	harness.Need(t, "root", "fuse", "mkfs.ext4", "mount", "umount")
	box.Sh(fmt.Sprintf(`mkdir disk; truncate -s %dM disk.img; mkfs.ext4 -q -m 0 -b 4096 disk.img`, megabytes))
	if result := box.Try(`mount -o loop disk.img disk`); result.Code != 0 {
		harness.Missing(t, "a loop device: %s", result.Stderr)
	}
	return image{t, box}
}

// cutPower stops the filesystem dead: neither its dirty pages nor its journal are written.
func (i image) cutPower() {
	const (
		shutdown     = 0x8004587d // EXT4_IOC_SHUTDOWN
		flushNothing = 2          // EXT4_GOING_FLAGS_NOLOGFLUSH
	)
	root, err := os.Open(i.box.Path("disk"))
	require.NoError(i.t, err)
	defer root.Close()
	var inside, outside unix.Stat_t
	require.NoError(i.t, unix.Fstat(int(root.Fd()), &inside))
	require.NoError(i.t, unix.Stat(i.box.Dir, &outside))
	require.NotEqual(i.t, outside.Dev, inside.Dev, "the image is not mounted, so this would stop another filesystem")
	require.NoError(i.t, unix.IoctlSetPointerInt(int(root.Fd()), shutdown, flushNothing))
}

// powerOn mounts the image again, which replays its journal.
func (i image) powerOn() {
	harness.Eventually(i.t, "the image to be let go", func() bool { return unix.Unmount(i.box.Path("disk"), 0) == nil })
	i.box.Sh(`mount -o loop disk.img disk`)
}
