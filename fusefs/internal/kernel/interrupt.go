package kernel

import (
	"encoding/binary"
	"maps"
	"slices"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// inflight is the requests that have been read and not yet answered, by the kernel's
// number for each. One that waits outside go-fuse has a channel, which an interrupt closes.
type inflight struct {
	mu      sync.Mutex
	cancels map[uint64]chan struct{}
}

func (u *inflight) set(unique uint64, cancel chan struct{}) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.cancels[unique] = cancel
}

func (u *inflight) remove(unique uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.cancels, unique)
}

// interrupt reports whether it ended a wait. Any other request is go-fuse's to interrupt.
func (u *inflight) interrupt(unique uint64) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	cancel := u.cancels[unique]
	if cancel != nil {
		close(cancel)
		u.cancels[unique] = nil
	}
	return cancel != nil
}

func (u *inflight) all() []uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Collect(maps.Keys(u.cancels))
}

func (c *Conn) interruptAll() {
	for _, unique := range c.inflight.all() {
		if c.inflight.interrupt(unique) {
			continue
		}
		request := encode(fuse.InterruptIn{InHeader: fuse.InHeader{Opcode: opInterrupt}, Unique: unique})
		binary.NativeEndian.PutUint32(request, uint32(len(request)))
		c.protocol.HandleRequest([][]byte{request}, [][]byte{make([]byte, replyHeaderBytes)})
	}
}
