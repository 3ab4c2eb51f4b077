package kernel

import (
	"encoding/binary"

	"github.com/hanwen/go-fuse/v2/fuse"
)

const notifyStore = 4 // from linux/fuse.h

// Replace tells the kernel that a node has other bytes now. It drops the pages that it
// has, and sendfile goes on to the new size at least; a short read shows it a smaller one.
// It waits for the node's reads into the page cache, so the caller must hold up none.
func (c *Conn) Replace(node uint64, size int64) {
	// This also voids the attributes that are on their way, which may be older.
	c.notify(notifyInvalidateInode, encode(fuse.NotifyInvalInodeOut{Ino: node}))
	// Storing no bytes at a position makes the file at least that long.
	store, _ := binary.Append(nil, binary.NativeEndian, fuse.NotifyStoreOut{Nodeid: node, Offset: uint64(size)}) // its size is fixed
	c.notify(notifyStore, store)
}

func (c *Conn) notify(code int32, body []byte) {
	c.send([][]byte{encode(fuse.OutHeader{Length: uint32(replyHeaderBytes + len(body)), Status: code}), body})
}
