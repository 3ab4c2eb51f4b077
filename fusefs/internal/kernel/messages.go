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
	opLookup      = 1
	opForget      = 2
	opGetAttr     = 3
	opMkdir       = 9
	opRmdir       = 11
	opOpen        = 14
	opRead        = 15
	opWrite       = 16
	opRelease     = 18
	opFsync       = 20
	opFlush       = 25
	opReadDir     = 28
	opReleaseDir  = 29
	opSetLk       = 32
	opSetLkW      = 33
	opInterrupt   = 36
	opBatchForget = 42

	notifyInvalidateInode = 2
	notifyResend          = 7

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

// interruptFor makes an INTERRUPT as the kernel does, whose own number is that of the request with the lowest bit set.
func interruptFor(unique uint64) []byte {
	header := fuse.InHeader{Length: uint32(unsafe.Sizeof(fuse.InterruptIn{})), Opcode: opInterrupt, Unique: unique | 1}
	return encode(fuse.InterruptIn{InHeader: header, Unique: unique})
}

func isForget(in *fuse.InHeader) bool  { return in.Opcode == opForget || in.Opcode == opBatchForget }
func isRelease(in *fuse.InHeader) bool { return in.Opcode == opRelease || in.Opcode == opReleaseDir }

// IsQuery reports whether a request only finds, opens or lists a file.
func IsQuery(in *fuse.InHeader) bool {
	return in.Opcode == opLookup || in.Opcode == opGetAttr || in.Opcode == opOpen || in.Opcode == opReadDir
}

// IsHarmless reports whether a request has changed nothing if it ends with EINTR.
func IsHarmless(in *fuse.InHeader) bool { return in.Opcode == opRead || IsQuery(in) }

// childOf returns the name that a request looks up, makes or removes as a folder, or else "".
func childOf(request []byte) string {
	start := unsafe.Sizeof(fuse.InHeader{})
	switch headerOf(request).Opcode {
	case opLookup, opRmdir:
	case opMkdir:
		start = unsafe.Sizeof(fuse.MkdirIn{})
	default:
		return ""
	}
	return unix.ByteSliceToString(request[start:])
}

// maxReplyBytes is the room that go-fuse wants after the header, even to refuse a request.
func maxReplyBytes(request []byte) int {
	if op := headerOf(request).Opcode; op == opRead || op == opReadDir {
		return int(readOf(request).Size)
	}
	return 128 << 10 // an extended attribute takes up to half of this
}

func encode[Message fuse.InterruptIn | fuse.OutHeader | fuse.NotifyInvalInodeOut | fuse.NotifyStoreOut](message Message) []byte {
	encoded, _ := binary.Append(nil, binary.NativeEndian, message) // it fails only for types without a fixed size
	return encoded
}

// DropAttributes makes the kernel ask for a node's attributes again. It takes no lock
// there, and so may be called while a request is being answered.
func (c *Conn) DropAttributes(node uint64) {
	c.DropPages(node, -1) // no offset, so no pages
}

// DropPages is DropAttributes that also empties the page cache from a position on. It
// waits for reads of those pages, so the caller must hold nothing that a read needs.
func (c *Conn) DropPages(node uint64, from int64) {
	body := encode(fuse.NotifyInvalInodeOut{Ino: node, Off: from})
	c.send([][]byte{encode(fuse.OutHeader{Length: uint32(replyHeaderBytes + len(body)), Status: notifyInvalidateInode}), body})
}

// Extend raises the kernel's size of a file, and never lowers it. It waits as DropPages does.
//
// Only a notification that stores bytes does that, and it sets the size before it copies
// them. So this one offers the file's last byte at no address: the copy fails with EFAULT
// and leaves the page as it was, and nobody has to read the byte.
func (c *Conn) Extend(node uint64, size int64) {
	body := encode(fuse.NotifyStoreOut{Nodeid: node, Offset: uint64(size - 1), Size: 1})
	message := append(encode(fuse.OutHeader{Length: uint32(replyHeaderBytes + len(body) + 1), Status: notifyStore}), body...)
	pieces := [2]unix.Iovec{{Base: &message[0]}, {Len: 1}}
	pieces[0].SetLen(len(message))
	_, _, errno := unix.Syscall(unix.SYS_WRITEV, uintptr(c.device), uintptr(unsafe.Pointer(&pieces)), uintptr(len(pieces)))
	if errno != 0 && errno != unix.EFAULT {
		c.checkSent(errno)
	}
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
