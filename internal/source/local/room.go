package local

import (
	"errors"
	"io/fs"
	"sync"
	"syscall"

	"topicfs/internal/base/disk"
	"topicfs/internal/source"
)

const (
	heldName = "topicfs.held"
	// recordSlack covers a record's framing, and the blocks that it fills only in part.
	recordSlack = 12 << 10
	// The file grows by heldStep more than it must, so that most writes need no system call.
	heldStep = 256 << 10
	// maxIdleHeld is how large it may stay while nobody holds any of it.
	maxIdleHeld = 4 << 20
)

// heldRoom is a file that reserves disk space for unfinished records. Those are stored at the last close,
// where a full disk could not be reported. It outlasts a reload or a crash of the server, as their descriptors do.
type heldRoom struct {
	disk disk.FS
	path string

	// spending is read-locked by each append. One that shrinks the file locks it, so that no other takes the freed space.
	spending sync.RWMutex

	mu       sync.Mutex
	promised int64
	size     int64 // of the file, or 0 until it has been looked at
}

// room implements source.Room.
type room struct {
	topic     *topic
	partition int
	bytes     int64
}

func (t *topic) NewRoom(partition int) source.Room { return &room{topic: t, partition: partition} }

func (r *room) Hold(size int) error {
	s := r.topic.store
	if size == 0 {
		s.held.release(r)
		return nil
	}
	if err := r.checkWritable(); err != nil {
		return err
	}
	bytes := int64(size) + recordSlack
	err := s.held.promise(r, bytes, s.restoreReserve)
	if disk.IsFull(err) {
		s.makeRoomForAppend()
		err = s.held.promise(r, bytes, s.restoreReserve)
	}
	return s.explainFull(err)
}

// checkWritable fails for a partition that takes no writes, if it is known which one the record is for.
func (r *room) checkWritable() error {
	if err := r.topic.store.archive.fenced(); err != nil {
		return err
	}
	parts := r.topic.parts()
	if r.partition < 0 && len(parts) > 1 {
		return nil
	}
	log, err := parts[max(r.partition, 0)].openForWriting()
	if err != nil {
		return err
	}
	return log.WriteError()
}

// promise calls mayGrow before the file takes more of the disk.
func (h *heldRoom) promise(r *room, bytes int64, mayGrow func() error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	needed := h.promised - r.bytes + bytes
	if needed > h.size {
		err := h.grow(needed+heldStep, mayGrow)
		if disk.IsFull(err) {
			err = h.grow(needed, mayGrow)
		}
		if err != nil {
			return err
		}
	}
	h.promised, r.bytes = needed, bytes
	return nil
}

func (h *heldRoom) grow(size int64, mayGrow func() error) (err error) {
	file, err := h.disk.Open(h.path, disk.ReadWrite)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = h.disk.Open(h.path, disk.Create)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if h.size, err = file.Size(); err != nil || h.size >= size {
		return err
	}
	if err := mayGrow(); err != nil {
		return err
	}
	err = file.Allocate(h.size, size-h.size)
	switch {
	case errors.Is(err, syscall.EOPNOTSUPP):
		err = writeNoise(file, h.size, size)
	case err == nil:
		err = file.Truncate(size)
	default:
		// It may have got some blocks, which must not stay unaccounted for.
		err = errors.Join(err, file.Truncate(h.size))
	}
	if err == nil {
		h.size = size
	}
	return err
}

func (h *heldRoom) release(r *room) {
	if r.bytes == 0 {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.promised, r.bytes = h.promised-r.bytes, 0
	if h.promised == 0 && h.size > maxIdleHeld {
		_ = h.shrink(heldStep) // the next release tries again
	}
}

// shrink needs mu.
func (h *heldRoom) shrink(size int64) error {
	file, err := h.disk.Open(h.path, disk.ReadWrite)
	if err != nil {
		return err
	}
	if err = file.Truncate(size); err == nil {
		h.size = size
	}
	return errors.Join(err, file.Close())
}

// setFree gives the disk all that is not promised to others.
func (h *heldRoom) setFree(r *room) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.promised, r.bytes = h.promised-r.bytes, 0
	return h.shrink(h.promised)
}

// close leaves the file to the next server if descriptors are still open.
func (h *heldRoom) close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.promised > 0 || h.size == 0 {
		return nil
	}
	return disk.RemoveIfPresent(h.disk, h.path)
}

// spend repeats an append that has found the disk full, after freeing the room that was held for it.
func (r *room) spend(writes []source.Write, tryAppend func() error) {
	s := r.topic.store
	for _, w := range writes {
		if int64(len(w.Batches.Data)) > r.bytes {
			return
		}
	}
	s.held.spending.Lock()
	defer s.held.spending.Unlock()
	err := s.reserve.withoutRefill(func() error {
		if err := s.held.setFree(r); err != nil {
			s.report(s.held.path, err)
		}
		return tryAppend()
	})
	if disk.IsFull(err) && writes[0].Stored == 0 {
		_ = s.withRoom(tryAppend) // another program has just taken the room; the writes have the outcome
	}
}
