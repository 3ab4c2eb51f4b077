package segment

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/bufpool"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// A window reads little at first, for a lookup, and more as it goes on, up to what
// stays in the processor's cache between the read, the checksum and the rendering.
const (
	smallestReadShift = 15
	largestReadShift  = 18
)

// window is a buffered stretch of a .log file.
type window struct {
	segment *Segment
	ctx     context.Context // of the call that is under way, for a read from the archive
	buffer  *[]byte
	data    []byte // the part of buffer that was read
	start   int64  // where data lies in the file
	reads   int    // since the last Close
}

// corruptError says that bytes were read and are not a valid batch, as against
// a failure to read them, which may pass.
type corruptError struct{ error }

func (e *corruptError) Unwrap() error { return e.error }

// Close gives the buffer back. Reading on takes another.
func (w *window) Close() {
	w.dropBuffer()
	w.reads = 0
}

func (w *window) dropBuffer() {
	// A larger one was made for a single batch, and may be charged to a budget.
	if w.buffer != nil && len(*w.buffer) <= 1<<largestReadShift {
		bufpool.Put(w.buffer)
	}
	w.buffer, w.data = nil, nil
}

func (w *window) needBuffer(size int) (err error) {
	if w.buffer != nil && len(*w.buffer) >= size {
		return nil
	}
	w.dropBuffer()
	if size <= 1<<largestReadShift {
		w.buffer = bufpool.Get(max(size, 1<<smallestReadShift))
		return nil
	}
	var buffer []byte
	if size <= budget.Uncharged {
		buffer = make([]byte, size)
	} else if buffer, err = budget.Stored.Make(context.Background(), size); err != nil {
		return w.segment.locate(err)
	}
	w.buffer = &buffer
	return nil
}

// bytesAt returns the size bytes at position, or fewer at limit or the file's end.
func (w *window) bytesAt(position int64, size int, limit int64) ([]byte, error) {
	size = int(min(int64(size), limit-position))
	if size <= 0 {
		return nil, nil
	}
	if at := position - w.start; at >= 0 && at+int64(size) <= int64(len(w.data)) {
		return w.data[at:][:size], nil
	}
	ahead := int(min(1<<min(smallestReadShift+w.reads, largestReadShift), limit-position))
	want := max(size, ahead)
	if err := w.needBuffer(want); err != nil {
		return nil, err
	}
	w.reads++
	n, err := w.segment.read(w.ctx, (*w.buffer)[:want], position, size)
	w.start, w.data = position, (*w.buffer)[:n]
	if n < size && err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return w.data[:min(size, n)], nil
}

func (s *Segment) readOwn(p []byte, position int64) (n int, err error) {
	err = s.withFile(func(file disk.File) (err error) {
		n, err = file.ReadAt(p, position)
		return err
	})
	return n, err
}

// headerAt returns the header of a batch that ends by limit.
func (w *window) headerAt(position, limit int64) (batch.Batch, error) {
	header, err := w.bytesAt(position, batch.HeaderBytes, limit)
	if err != nil {
		return nil, err
	}
	size, err := batch.Frame(header)
	if err == nil && position+int64(size) > limit {
		err = errCutShort
	}
	if err != nil {
		return nil, &corruptError{err}
	}
	return header, nil
}

// batchAt returns a whole batch that passes its CRC.
func (w *window) batchAt(position, limit int64) (batch.Batch, error) {
	header, err := w.headerAt(position, limit)
	if err != nil {
		return nil, err
	}
	size := header.Size()
	// Callers judge what a scanner holds by the size of its batch.
	if w.buffer != nil && len(*w.buffer) > budget.Uncharged && (size <= budget.Uncharged || size < len(*w.buffer)/2) {
		w.dropBuffer()
	}
	b, err := w.bytesAt(position, size, limit)
	if err != nil {
		return nil, err
	}
	if len(b) < size {
		return nil, &corruptError{errCutShort}
	}
	if err := batch.Batch(b).Verify(); err != nil {
		return nil, &corruptError{err}
	}
	return b, nil
}

var errCutShort error = fault.Damaged.Errorf("the file ends inside the batch")
