package kernel

import (
	"encoding/binary"
	"os"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// These are from linux/fuse.h. go-fuse does not export them.
const (
	opForget      = 2
	opRead        = 15
	opReadDir     = 28
	opInterrupt   = 36
	opBatchForget = 42

	notifyInvalidateInode = 2

	ioctlBackingOpen  = 0x4010e501
	ioctlBackingClose = 0x4004e502
)

const replyHeaderBytes = int(unsafe.Sizeof(fuse.OutHeader{}))

// The kernel gives only whole requests, each in a buffer larger than any of these structs.
func headerOf(request []byte) *fuse.InHeader { return (*fuse.InHeader)(unsafe.Pointer(&request[0])) }
func readOf(request []byte) *fuse.ReadIn     { return (*fuse.ReadIn)(unsafe.Pointer(&request[0])) }

func interruptOf(request []byte) *fuse.InterruptIn {
	return (*fuse.InterruptIn)(unsafe.Pointer(&request[0]))
}

// mostReplyBytes is the room that go-fuse wants after the header, even to refuse a request.
func mostReplyBytes(request []byte) int {
	if op := headerOf(request).Opcode; op == opRead || op == opReadDir {
		return int(readOf(request).Size)
	}
	return 128 << 10 // an extended attribute takes up to half of this
}

func encode[Message fuse.InterruptIn | fuse.OutHeader | fuse.NotifyInvalInodeOut](message Message) []byte {
	encoded, _ := binary.Append(nil, binary.NativeEndian, message) // it fails only for types without a fixed size
	return encoded
}

// DropAttributes makes the kernel ask for a node's attributes again. It takes no lock
// there, and so may be called while a request is being answered.
func (c *Conn) DropAttributes(node uint64) {
	body := encode(fuse.NotifyInvalInodeOut{Ino: node, Off: -1}) // no offset, so no pages
	c.send([][]byte{encode(fuse.OutHeader{Length: uint32(replyHeaderBytes + len(body)), Status: notifyInvalidateInode}), body})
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
