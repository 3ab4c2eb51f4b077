package kernel

import (
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// receive reads a request. If it is a RELEASE, the filesystem hears of it before AwaitReleases can return.
func (c *Conn) receive(buffer []byte) (int, error) {
	c.receiving.RLock()
	defer c.receiving.RUnlock()
	n, err := unix.Read(c.device, buffer)
	if err == nil && headerOf(buffer).Opcode == opRelease {
		c.fs.Releasing((*fuse.ReleaseIn)(unsafe.Pointer(&buffer[0])).Fh)
	}
	return n, err
}

// AwaitReleases returns once Releasing has been called for each RELEASE that the kernel queued
// before the request which is being answered. The queue is read in order, so some worker has them.
func (c *Conn) AwaitReleases() {
	c.receiving.Lock()
	defer c.receiving.Unlock()
}
