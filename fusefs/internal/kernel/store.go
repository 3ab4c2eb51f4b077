package kernel

import "github.com/hanwen/go-fuse/v2/fuse"

// Store puts bytes of a file in the page cache. Only whole pages count, and the file's last.
// It waits as DropPages does.
func (c *Conn) Store(node uint64, position int64, data []byte) {
	body := encode(fuse.NotifyStoreOut{Nodeid: node, Offset: uint64(position), Size: uint32(len(data))})
	c.send([][]byte{encode(fuse.OutHeader{Length: uint32(replyHeaderBytes + len(body) + len(data)), Status: notifyStore}), body, data})
}
