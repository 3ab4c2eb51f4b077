package disktest

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"syscall"

	"topicfs/internal/base/disk"
)

const (
	sectorBytes = 512  // what reaches the disk whole or not at all
	blockBytes  = 4096 // the unit of capacity
)

type file struct {
	fs               *FS
	node             *node
	path             string
	writable, closed bool
}

// do runs one operation. act hears of the hook's error, since some failures leave a trace.
func (h *file) do(name string, act func(injected error) error) error {
	op := Op{Name: name, Path: h.path}
	injected := h.fs.announce(op)
	h.fs.mu.Lock()
	defer h.fs.mu.Unlock()
	switch {
	case h.closed:
		return op.failure(fs.ErrClosed)
	case !h.writable && op.Changes() && name != "sync":
		return op.failure(syscall.EBADF)
	}
	return op.failure(act(injected))
}

func (h *file) doUnlessFailed(name string, act func() error) error {
	return h.do(name, func(injected error) error {
		if injected != nil {
			return injected
		}
		return act()
	})
}

func (h *file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = h.doUnlessFailed("read", func() error {
		if offset < 0 {
			return syscall.EINVAL
		}
		n = copy(p, h.node.data[min(offset, int64(len(h.node.data))):])
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// WriteAt stores half of a write that is made to fail, and what fits of one that fills the disk.
func (h *file) WriteAt(p []byte, offset int64) (n int, err error) {
	err = h.do("write", func(failure error) error {
		if n = len(p); failure != nil {
			n /= 2
		}
		if end := h.fs.reserve(h.node, offset+int64(n)); end < offset+int64(n) {
			n, failure = int(max(end-offset, 0)), syscall.ENOSPC
		}
		if n > 0 {
			h.node.write(p[:n], int(offset))
		}
		return failure
	})
	return n, err
}

func (n *node) write(p []byte, at int) {
	n.data = resized(n.data, max(len(n.data), at+len(p)))
	copy(n.data[at:], p)
	for sector := at / sectorBytes; sector*sectorBytes < at+len(p); sector++ {
		n.dirty[sector] = true
	}
	for _, m := range n.mappings {
		copy(m.bytes[min(at, len(m.bytes)):], p)
	}
}

func resized(b []byte, size int) []byte {
	return append(b[:min(size, len(b))], make([]byte, max(size-len(b), 0))...)
}

func wholeBlocks(size int64) int64 { return (size + blockBytes - 1) / blockBytes * blockBytes }

// reserve gives a file room up to end, and returns how far it got.
func (f *FS) reserve(n *node, end int64) int64 {
	free := max(f.capacity-f.used, 0) / blockBytes * blockBytes
	if more := min(wholeBlocks(end)-n.room, free); more > 0 {
		n.room += more
		f.used += more
	}
	return min(end, n.room)
}

func (f *FS) truncate(n *node, size int) {
	if size < len(n.data) {
		n.write(make([]byte, len(n.data)-size), size)
	}
	n.data = resized(n.data, size)
	room := min(n.room, wholeBlocks(int64(size)))
	f.used -= n.room - room
	n.room = room
}

// release frees a file's room once its name, descriptors and mappings are all gone.
func (f *FS) release(n *node) {
	if n.holders--; n.holders == 0 {
		f.used -= n.room
	}
}

func (h *file) Size() (size int64, err error) {
	err = h.doUnlessFailed("size", func() error {
		size = int64(len(h.node.data))
		return nil
	})
	return size, err
}

func (h *file) Truncate(size int64) error {
	return h.doUnlessFailed("truncate", func() error {
		h.fs.truncate(h.node, int(size))
		return nil
	})
}

// Sync fails as Linux does: what it could not write stays readable, but no later sync writes it.
func (h *file) Sync() error {
	return h.do("sync", func(failure error) error {
		n := h.node
		if failure == nil {
			n.syncedData = resized(n.syncedData, len(n.data))
			for sector := range n.dirty {
				copySector(n.syncedData, n.data, sector)
			}
		}
		clear(n.dirty)
		return failure
	})
}

func copySector(to, from []byte, sector int) {
	if at := sector * sectorBytes; at < len(to) && at < len(from) {
		copy(to[at:], from[at:min(at+sectorBytes, len(from))])
	}
}

func (h *file) Allocate(offset, length int64) error {
	return h.doUnlessFailed("allocate", func() error {
		if h.fs.reserve(h.node, offset+length) < offset+length {
			return syscall.ENOSPC
		}
		return nil
	})
}

func (h *file) Map(size int) (mapped disk.Mapping, err error) {
	err = h.doUnlessFailed("map", func() error {
		m := &mapping{fs: h.fs, node: h.node, bytes: make([]byte, size)}
		copy(m.bytes, h.node.data)
		h.node.mappings = append(h.node.mappings, m)
		h.node.holders++
		mapped = m
		return nil
	})
	return mapped, err
}

// MapWritable fails as on a filesystem without such mappings, so that every change is a step that a test can fail.
func (h *file) MapWritable(int) (disk.Mapping, error) {
	return nil, &fs.PathError{Op: "map", Path: h.path, Err: syscall.ENODEV}
}

func (h *file) Close() error {
	h.fs.mu.Lock()
	defer h.fs.mu.Unlock()
	if h.closed {
		return &fs.PathError{Op: "close", Path: h.path, Err: fs.ErrClosed}
	}
	h.closed = true
	h.fs.openFiles--
	h.fs.release(h.node)
	return nil
}

// mapping is a copy that every write to its file also changes.
type mapping struct {
	fs    *FS
	node  *node
	bytes []byte
}

func (m *mapping) Bytes() []byte { return m.bytes }

// Close spoils the bytes, so that a use after it shows.
func (m *mapping) Close() error {
	m.fs.mu.Lock()
	defer m.fs.mu.Unlock()
	at := slices.Index(m.node.mappings, m)
	if at < 0 {
		return errors.New("the mapping was closed twice")
	}
	m.node.mappings = slices.Delete(m.node.mappings, at, at+1)
	m.fs.release(m.node)
	for i := range m.bytes {
		m.bytes[i] = 0xdb
	}
	return nil
}
