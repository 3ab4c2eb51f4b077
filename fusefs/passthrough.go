package fusefs

import (
	"os"
	"sync"

	"topicfs/fusefs/internal/kernel"
)

// backing lets the kernel read a segment file for itself. All handles of a node must
// name the same one, or all go without.
type backing struct {
	mu      sync.Mutex
	handles int
	id      int32 // 0 if they go without
}

func (b *backing) open(conn *kernel.Conn, file *os.File) (id int32, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.handles++; b.handles == 1 {
		b.id = conn.AddBacking(file)
	}
	return b.id, b.id != 0
}

func (b *backing) close(conn *kernel.Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.handles--; b.handles == 0 && b.id != 0 {
		conn.RemoveBacking(b.id)
		b.id = 0
	}
}

func (b *backing) current() int32 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.id
}
