package kernel

import (
	"encoding/binary"

	"github.com/hanwen/go-fuse/v2/fuse"
)

const notifyStore = 4 // from linux/fuse.h

// Replace tells the kernel that a node has other bytes now, of which tail is the last few.
// It drops the pages that it has, and sendfile goes on to the new size at least; a short
// read shows it a smaller one. It waits for the node's reads into the page cache, so
// the caller must hold up none.
func (c *Conn) Replace(node uint64, size int64, tail []byte) {
	// This also voids the attributes that are on their way, which may be older.
	c.notify(notifyInvalidateInode, encode(fuse.NotifyInvalInodeOut{Ino: node}))
	if len(tail) == 0 {
		return
	}
	// Storing bytes is the only way to raise a size unasked.
	store := fuse.NotifyStoreOut{Nodeid: node, Offset: uint64(size) - uint64(len(tail)), Size: uint32(len(tail))}
	body, _ := binary.Append(nil, binary.NativeEndian, store) // it fails only for types without a fixed size
	c.notify(notifyStore, append(body, tail...))
}

func (c *Conn) notify(code int32, body []byte) {
	c.send([][]byte{encode(fuse.OutHeader{Length: uint32(replyHeaderBytes + len(body)), Status: code}), body})
}
