package daemon

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/fault"
)

// Before Linux 6.15 only its parent can count on learning a process's exit status. So a
// daemon keeps an empty file in memory, and gives it a size once it has ended well. umount
// opens the file through /proc beforehand, and so still has it when the daemon is gone.
const outcomeName = "topicfs-outcome"

// offerOutcome returns what the daemon calls last, if all went well. Where there can be
// no such file the mount works all the same, and umount says that it cannot tell.
func offerOutcome() (noteGoodEnd func()) {
	fd, err := unix.MemfdCreate(outcomeName, unix.MFD_CLOEXEC)
	if err != nil {
		return func() {}
	}
	return func() { _ = unix.Ftruncate(fd, 1) } // a failure errs on the safe side
}

// openMemoryFile opens a file that another process keeps in memory.
func openMemoryFile(pid int, name string, flag int) (*os.File, error) {
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		target, err := os.Readlink(path)
		if os.IsPermission(err) {
			return nil, err
		}
		if target == "/memfd:"+name+" (deleted)" {
			return os.OpenFile(path, flag, 0)
		}
	}
	return nil, fault.NotFound.Errorf("%s has no %s", dir, name)
}

func endedWell(outcome *os.File) bool {
	info, err := outcome.Stat()
	return err == nil && info.Size() > 0
}
