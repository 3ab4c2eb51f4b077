package view

import (
	"context"
	"sync"
	"time"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
)

const (
	// idleTimeout is how long a cursor keeps its buffers after a read.
	idleTimeout = time.Second
	// A reader who steps backwards, as tac and tail do, is served from a block that
	// doubles between these sizes, so that few of its reads need a seek.
	minLookBack, maxLookBack = 32 << 10, 1 << 20

	nowhere = -1
)

// Cursor reads a File. It keeps its place, so that reading on needs no seek.
// It is safe for concurrent use, and serves one read at a time.
type Cursor struct {
	file *File

	mu       sync.Mutex
	merger   merger
	readers  map[*pinnedPart]*partReader
	position int64 // of the merger's next byte, or nowhere
	end      int64 // where the merger's readers run out
	lastRead int64 // where the last read began
	block    []byte
	blockAt  int64
	idle     *time.Timer
}

// NewCursor returns a cursor, which holds no buffers until it reads.
func (f *File) NewCursor(limits Limits) *Cursor {
	c := &Cursor{file: f, readers: map[*pinnedPart]*partReader{}, position: nowhere}
	c.merger = newMerger(f.spec.Topics, limits, func() {}) // an idle cursor gives up its buffers unasked
	c.merger.canRenderAgain = true
	return c
}

// ReadAt fills p from a position. It stops short, with no error, at the size that
// File.Size last gave. With an error it returns the bytes before the trouble.
func (c *Cursor) ReadAt(ctx context.Context, p []byte, position int64) (int, error) {
	if position < 0 {
		return 0, fault.Invalid.Errorf("the position %d is negative", position)
	}
	size := c.file.knownSize()
	p = p[:max(min(int64(len(p)), size-position), 0)]
	if len(p) == 0 {
		return 0, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n, err := c.fromBlock(ctx, p, position), error(nil)
	if n < len(p) {
		var more int
		more, err = c.read(ctx, p[n:], position+int64(n))
		n += more
	}
	c.lastRead = position
	if c.merger.unread() > aheadAfter {
		c.file.hasLargeRecords.Store(true)
	}
	c.merger.countRead(n)
	if c.position == size {
		// Offsets without records are passed now, while their files are still there.
		// Any trouble is met again by the read that goes on from here.
		_ = c.finishExtents(ctx)
		c.releaseReaders()
	}
	c.merger.settle()
	if c.merger.overdrawn {
		c.forget()
	}
	if c.idle != nil {
		c.idle.Reset(idleTimeout)
	} else if c.position != size || c.block != nil {
		c.idle = time.AfterFunc(idleTimeout, c.release)
	}
	return n, err
}

// fromBlock copies what the block holds of a read, after filling it for one that steps back.
func (c *Cursor) fromBlock(ctx context.Context, p []byte, position int64) int {
	if position >= c.blockAt && position < c.blockAt+int64(len(c.block)) {
		return copy(p, c.block[position-c.blockAt:])
	}
	size := int64(min(max(2*cap(c.block), minLookBack), maxLookBack))
	if back := c.lastRead - position; back <= 0 || back > size || int64(len(p)) >= size {
		return 0
	}
	if int64(cap(c.block)) < size {
		if !c.merger.quota.take(int(size) - cap(c.block)) {
			return 0
		}
		c.block = make([]byte, size)
	}
	end := position + int64(len(p))
	c.blockAt = max(end-size, 0)
	c.block = c.block[:end-c.blockAt]
	if _, err := c.read(ctx, c.block, c.blockAt); err != nil {
		// The trouble may lie before the bytes that were asked for.
		c.block = c.block[:0]
		return 0
	}
	return copy(p, c.block[position-c.blockAt:])
}

func (c *Cursor) read(ctx context.Context, p []byte, position int64) (n int, err error) {
	if skip := position - c.position; skip > 0 && skip <= c.merger.unread() {
		// The text is at hand, and a seek would render a large record again from its start.
		c.position, err = position, c.merger.discard(ctx, skip)
	} else if skip != 0 {
		err = c.seek(ctx, position)
	}
	for err == nil && n < len(p) {
		if c.position == c.end {
			if err = c.nextRun(ctx); err != nil {
				break
			}
		}
		var more int
		more, err = c.merger.read(ctx, p[n:n+int(min(int64(len(p)-n), c.end-c.position))])
		n += more
		c.position += int64(more)
	}
	if isEOF(err) {
		err = errMismatch(position + int64(n))
	}
	return n, err
}

func errMismatch(position int64) error {
	return fault.Damaged.Errorf("the records near byte %d are not of the size that was measured", position).
		Remedy("open the file again; if that fails too, run topicfs check")
}

func (c *Cursor) seek(ctx context.Context, position int64) error {
	err := c.seekWithin(ctx, position, cheapToRender)
	if unreadable(err) {
		// The damage may lie in the records before the position, so try again without rendering any of those.
		err = c.seekWithin(ctx, position, 0)
	}
	return err
}

func (c *Cursor) seekWithin(ctx context.Context, position, slack int64) error {
	c.forget()
	e, err := c.file.runAt(position)
	if err != nil {
		return err
	}
	extents, skip, err := e.locate(ctx, position, slack)
	if err != nil {
		return err
	}
	c.enter(extents, e.end)
	if err := c.merger.discard(ctx, skip); err != nil {
		return err
	}
	c.position = position
	return nil
}

// finishExtents checks that the cursor's extents hold no more text, which would be skipped unseen.
func (c *Cursor) finishExtents(ctx context.Context) error {
	for len(c.merger.text) == 0 {
		if _, err := c.merger.render(ctx, nil); isEOF(err) {
			for _, s := range c.readers {
				s.next = max(s.next, s.end)
			}
			return nil
		} else if err != nil {
			return err
		}
	}
	return errMismatch(c.position)
}

// nextRun goes on to the merge run that follows the cursor's extents.
func (c *Cursor) nextRun(ctx context.Context) error {
	if err := c.finishExtents(ctx); err != nil {
		return err
	}
	e, err := c.file.runAt(c.position)
	if err == nil {
		c.enter(e.extents, e.end)
	}
	return err
}

// enter points the readers at extents, skipping the records that they have already read.
func (c *Cursor) enter(extents []extent, end int64) {
	for _, extent := range extents {
		s := c.readers[extent.part]
		if s == nil {
			s = extent.part.newReader()
			c.readers[extent.part] = s
		}
		s.next, s.end = max(s.next, extent.from.offset), extent.to.offset
		c.merger.waiting = append(c.merger.waiting, s)
	}
	c.end = end
}

// forget drops the cursor's place.
func (c *Cursor) forget() {
	m := &c.merger
	m.text, m.large, m.ready, m.waiting = nil, largeLine{}, m.ready[:0], m.waiting[:0]
	c.releaseReaders()
	for _, s := range c.readers {
		s.next, s.end, s.parkBytes = 0, 0, 0
	}
	c.position = nowhere
}

func (c *Cursor) releaseReaders() {
	for _, s := range c.readers {
		s.release()
	}
	c.merger.releaseText()
}

func (c *Cursor) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.merger.unread() > budget.Small {
		c.forget()
	}
	c.releaseReaders()
	c.dropBlock()
}

func (c *Cursor) dropBlock() {
	c.merger.quota.take(-cap(c.block))
	c.block, c.idle = nil, nil
}

// Close gives back the cursor's buffers.
func (c *Cursor) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle != nil {
		c.idle.Stop()
	}
	c.forget()
	c.dropBlock()
}
