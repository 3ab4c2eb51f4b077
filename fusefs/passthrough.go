package fusefs

import (
	"os"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// backing lets the kernel read a segment file for itself. All handles of a node must
// name the same one, or all go without.
type backing struct {
	mu      sync.Mutex
	handles int
	id      int32 // 0 where the kernel, or the lack of CAP_SYS_ADMIN, rules it out
}

func (b *backing) open(server *fuse.Server, file *os.File) (id int32, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.handles++; b.handles == 1 {
		if id, errno := server.RegisterBackingFd(&fuse.BackingMap{Fd: int32(file.Fd())}); errno == 0 {
			b.id = id
		}
	}
	return b.id, b.id != 0
}

func (b *backing) close(server *fuse.Server) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.handles--; b.handles == 0 && b.id != 0 {
		_ = server.UnregisterBackingFd(b.id) // fails only once the mount, and the id with it, is gone
		b.id = 0
	}
}
