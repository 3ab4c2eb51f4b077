package kernel

import (
	"encoding/binary"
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
)

const replyHeaderBytes = int(unsafe.Sizeof(fuse.OutHeader{}))

// These casts are safe: the kernel gives only whole requests, and each lies in a buffer larger than any of these structs.
func headerOf(request []byte) *fuse.InHeader { return (*fuse.InHeader)(unsafe.Pointer(&request[0])) }
func readOf(request []byte) *fuse.ReadIn     { return (*fuse.ReadIn)(unsafe.Pointer(&request[0])) }

func fsyncOf(request []byte) *fuse.FsyncIn { return (*fuse.FsyncIn)(unsafe.Pointer(&request[0])) }

func writeOf(request []byte) (in *fuse.WriteIn, data []byte) {
	return (*fuse.WriteIn)(unsafe.Pointer(&request[0])), request[unsafe.Sizeof(*in):]
}

// handleOf is for a WRITE or an FSYNC, which both start with the handle.
func handleOf(request []byte) uint64 { return fsyncOf(request).Fh }

// cloneRequest returns an aligned copy with room to spare, since go-fuse reads a request's
// struct in place, and may take it to be larger than this kernel's.
func cloneRequest(request []byte) []byte {
	const spareBytes = 256
	return append(make([]byte, 0, len(request)+spareBytes), request...)
}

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

// IsRestartable reports whether a request that ends with EINTR has changed nothing, and so can be started again.
func IsRestartable(in *fuse.InHeader) bool { return in.Opcode == opRead || IsQuery(in) }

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
