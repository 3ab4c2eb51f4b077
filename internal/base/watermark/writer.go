package watermark

import (
	"encoding/binary"
	"errors"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"topicfs/internal/base/disk"
)

// writer is the side of a Table that only the holder of the folder's lock uses.
type writer struct {
	mu     sync.Mutex
	file   disk.File // nil until the first write
	mapped disk.Mapping
	size   int64
	free   []int64 // the positions of slots that were given up
}

// Begin says that what is written to the log from its end on is not committed yet.
func (m *Mark) Begin(end int64) error {
	if m == nil {
		return nil
	}
	if !m.claimed {
		if err := m.claim(end); err != nil {
			return err
		}
	}
	return m.set(end, m.sequence|1)
}

// End says that the log's files hold nothing past its end, and that all before it is committed.
// After an error, readers stay behind until the next write.
func (m *Mark) End(end int64) error {
	if m == nil || m.sequence%2 == 0 {
		return nil
	}
	return m.set(end, m.sequence+1)
}

// set stores the offset first, so that a reader who finds the sequence finds the offset too.
func (m *Mark) set(offset int64, sequence uint64) error {
	w := &m.table.writer
	m.sequence = sequence
	if w.mapped != nil && w.store(m.position, uint64(offset), sequence) {
		return nil
	}
	return m.write(offset)
}

// store reports false if the kernel cannot give it the page, as on a full copy-on-write disk.
func (w *writer) store(position int64, offset, sequence uint64) (stored bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	words := w.mapped.Bytes()[position : position+slotBytes]
	atomic.StoreUint64((*uint64)(unsafe.Pointer(&words[offsetAt])), offset)
	atomic.StoreUint64((*uint64)(unsafe.Pointer(&words[sequenceAt])), sequence)
	return true
}

// write stores the whole slot by a system call, which can say what is wrong.
func (m *Mark) write(offset int64) error {
	var words [slotBytes]byte
	binary.NativeEndian.PutUint64(words[keyAt:], m.key)
	binary.NativeEndian.PutUint64(words[sequenceAt:], m.sequence)
	binary.NativeEndian.PutUint64(words[offsetAt:], uint64(offset))
	_, err := m.table.writer.file.WriteAt(words[:], m.position)
	return err
}

func (m *Mark) claim(end int64) error {
	t, w := m.table, &m.table.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file == nil {
		file, err := t.disk.Open(t.path, disk.Create)
		if err != nil {
			return err
		}
		w.file = file
		w.mapped, _ = file.MapWritable(maxSlots * slotBytes) // without it, each change is a write
	}
	if len(w.free) == 0 {
		if w.size == maxSlots*slotBytes {
			return syscall.ENOSPC
		}
		w.free, w.size = append(w.free, w.size), w.size+slotBytes
	}
	m.position = w.free[len(w.free)-1]
	// The write gives the file the slot's page, or says why it cannot.
	if err := m.write(end); err != nil {
		return err
	}
	w.free, m.claimed = w.free[:len(w.free)-1], true
	return nil
}

// Release gives up the slot of a partition that is not written to again.
func (m *Mark) Release() {
	if m == nil || !m.claimed {
		return
	}
	w := &m.table.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	w.free, m.claimed = append(w.free, m.position), false
}

// Remove removes the table, this process's or an earlier one's. No log may hold bytes that are yet to be cut off.
func (t *Table) Remove() (err error) {
	w := &t.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.mapped != nil {
		err = w.mapped.Close()
	}
	if w.file != nil {
		err = errors.Join(err, w.file.Close())
	}
	w.file, w.mapped = nil, nil
	return errors.Join(err, disk.RemoveIfPresent(t.disk, t.path))
}
