package durability

import (
	"fmt"
	"os"
	"strings"
	"syscall"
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
	harness.Need(t, "root", "fuse", "mkfs.ext4", "mount", "umount", "losetup")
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
	// Another test's mount namespace may hold a copy of the mount, and the dead filesystem would then be mounted again.
	harness.Eventually(i.t, "its loop device to be let go", func() bool { return i.box.Sh(`losetup --associated disk.img`) == "" })
	i.box.Sh(`mount -o loop disk.img disk`)
}

// cutUnder cuts the power under a mount whose clients outlive that, and leaves it dead.
func (i image) cutUnder(m *harness.Mount) {
	// A sync that is under way at the cut can still report success, so the server must answer nobody after it.
	server := m.ServerPID()
	require.NoError(i.t, syscall.Kill(server, syscall.SIGSTOP))
	harness.Eventually(i.t, "the server to stop", func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", server))
		return err == nil && strings.Contains(string(stat), ") T ")
	})
	i.cutPower()
	m.Kill()
	i.powerOn()
}
