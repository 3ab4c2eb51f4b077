package kernel

import (
	"os"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// These are from linux/fuse.h. go-fuse does not export them.
const (
	notifyInvalidateInode = 2
	notifyStore           = 4
	notifyResend          = 7

	ioctlBackingOpen  = 0x4010e501
	ioctlBackingClose = 0x4004e502
)

// DropAttributes makes the kernel ask for a node's attributes again. It takes no lock
// there, and so may be called while a request is being answered.
func (c *Conn) DropAttributes(node uint64) {
	c.DropPages(node, -1) // no offset, so no pages
}

// DropPages is DropAttributes that also empties the page cache from a position on. It
// waits for reads of those pages, so the caller must hold nothing that a read needs.
func (c *Conn) DropPages(node uint64, from int64) {
	c.notify(notifyInvalidateInode, encode(fuse.NotifyInvalInodeOut{Ino: node, Off: from}), nil, 0)
}

// DropPage is DropPages for only the page at a position.
func (c *Conn) DropPage(node uint64, position int64) {
	c.notify(notifyInvalidateInode, encode(fuse.NotifyInvalInodeOut{Ino: node, Off: position, Length: 1}), nil, 0)
}

// Store puts bytes of a file in the page cache, and raises the file's size to their end. The kernel
// keeps only whole pages, and the file's last one. It waits as DropPages does.
func (c *Conn) Store(node uint64, position int64, data []byte) {
	body := encode(fuse.NotifyStoreOut{Nodeid: node, Offset: uint64(position), Size: uint32(len(data))})
	c.notify(notifyStore, body, unsafe.SliceData(data), len(data))
}

// Extend raises the kernel's size of a file, and never lowers it. It waits as DropPages does.
//
// Only a notification that stores bytes does that, and it sets the size before it copies
// them. So this one offers the file's last byte at no address: the copy fails with EFAULT
// and leaves the page as it was, and nobody has to read the byte.
func (c *Conn) Extend(node uint64, size int64) {
	c.notify(notifyStore, encode(fuse.NotifyStoreOut{Nodeid: node, Offset: uint64(size - 1), Size: 1}), nil, 1)
}

// notify sends a notification: a body, and then size bytes at data. Once the mount is gone it does nothing.
func (c *Conn) notify(code int32, body []byte, data *byte, size int) {
	message := append(encode(fuse.OutHeader{Length: uint32(replyHeaderBytes + len(body) + size), Status: code}), body...)
	pieces := [2]unix.Iovec{{Base: &message[0]}, {Base: data}}
	pieces[0].SetLen(len(message))
	pieces[1].SetLen(size)
	c.notifying.RLock()
	defer c.notifying.RUnlock()
	if c.closed { // the descriptor's number may now belong to another file, such as a segment
		return
	}
	_, _, errno := unix.Syscall(unix.SYS_WRITEV, uintptr(c.device), uintptr(unsafe.Pointer(&pieces)), uintptr(len(pieces)))
	switch {
	case errno == 0, errno == unix.EFAULT && data == nil:
	case errno == unix.EINVAL && c.isDisconnected(): // newer kernels refuse notifications so after an unmount
	default:
		c.checkSent(errno)
	}
}

func (c *Conn) isDisconnected() bool {
	device := []unix.PollFd{{Fd: int32(c.device)}}
	_, _ = unix.Poll(device, 0) // if it fails, no event is set
	return device[0].Revents&unix.POLLERR != 0
}

// AddBacking returns an id by which the kernel reads a file for itself, or 0 where
// the kernel, or the lack of CAP_SYS_ADMIN, rules that out.
func (c *Conn) AddBacking(file *os.File) int32 {
	backing := fuse.BackingMap{Fd: int32(file.Fd())}
	id, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(c.device), ioctlBackingOpen, uintptr(unsafe.Pointer(&backing)))
	if errno != 0 {
		return 0
	}
	return int32(id)
}

// RemoveBacking gives up an id of AddBacking.
func (c *Conn) RemoveBacking(id int32) {
	_ = unix.IoctlSetPointerInt(c.device, ioctlBackingClose, int(id)) // fails only once the mount, and the id with it, is gone
}
