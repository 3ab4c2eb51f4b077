package kernel

import (
	"encoding/binary"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// inflight is the requests that have been read and not yet answered, by the kernel's number for each.
type inflight struct {
	mu       sync.Mutex
	requests map[uint64]progress
}

type progress struct {
	// waits says that the request waits for records or a lock, which may take days.
	waits bool
	// cancel is set while it waits outside go-fuse. An interrupt closes it.
	cancel      chan struct{}
	interrupted bool // by a signal to its caller
}

func (u *inflight) add(header *fuse.InHeader) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.requests[header.Unique] = progress{waits: header.Opcode == opSetLkW}
}

// setWaiting starts a wait or, with nil, ends it.
func (u *inflight) setWaiting(unique uint64, cancel chan struct{}) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.requests[unique] = progress{waits: cancel != nil, cancel: cancel, interrupted: u.requests[unique].interrupted}
}

func (u *inflight) remove(unique uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.requests, unique)
}

// interrupt reports whether it ended a wait. Any other request is go-fuse's to interrupt.
func (u *inflight) interrupt(unique uint64, bySignal bool) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	request, found := u.requests[unique]
	if found {
		u.requests[unique] = progress{waits: request.waits, interrupted: request.interrupted || bySignal}
	}
	if request.cancel != nil {
		close(request.cancel)
	}
	return request.cancel != nil
}

// where lists the requests that meet a condition.
func (u *inflight) where(meets func(unique uint64, request progress) bool) (uniques []uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for unique, request := range u.requests {
		if meets(unique, request) {
			uniques = append(uniques, unique)
		}
	}
	return uniques
}

func (u *inflight) wasInterrupted(unique uint64) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.requests[unique].interrupted
}

// interruptAll reports whether there was any request.
func (c *Conn) interruptAll() bool {
	uniques := c.inflight.where(func(uint64, progress) bool { return true })
	for _, unique := range uniques {
		if c.inflight.interrupt(unique, false) {
			continue
		}
		request := encode(fuse.InterruptIn{InHeader: fuse.InHeader{Opcode: opInterrupt}, Unique: unique})
		binary.NativeEndian.PutUint32(request, uint32(len(request)))
		c.protocol.HandleRequest([][]byte{request}, [][]byte{make([]byte, replyHeaderBytes)})
	}
	return len(uniques) > 0
}
