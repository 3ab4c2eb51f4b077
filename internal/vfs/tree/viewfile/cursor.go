package viewfile

import (
	"context"

	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/view"
)

// cursor reads a seekable view. A sequential reader gets one end of file at the size as of
// the open, so that cat ends on a busy log. After that, or after a seek, it sees new records.
type cursor struct {
	onClose func()
	text    *view.File
	cursor  *view.Cursors
	ahead   *view.Ahead // may be nil
	size    int64       // as of the open while an end of file is due, and then as last seen
	next    int64       // where a sequential read starts
	eofsDue int         // how many reads at size are to return 0 before the file grows on
	resumed bool        // it was taken over, and has not read since
	shown   int64       // a size that stat gave before the first read
}

func (c *cursor) Shown(size int64) {
	if c.next == 0 && !c.resumed {
		c.shown = size
	}
}

// Lease leaves the read that reaches the end to Read, which decides on the end of file.
func (c *cursor) Lease(position int64, size int) ([][]byte, func()) {
	if c.ahead == nil || c.resumed {
		return nil, nil
	}
	pieces, done := c.ahead.Lease(position, size, c.size-1)
	if done != nil {
		c.next = position + int64(size)
	}
	return pieces, done
}

func (c *cursor) Read(ctx context.Context, p []byte, position int64) (int, error) {
	if c.resumed && position <= c.size {
		c.next = position // its place was not saved, so it is taken to be reading on
	}
	c.resumed = false
	if position != c.next {
		c.eofsDue = 0
	}
	if end := position + int64(len(p)); c.eofsDue > 0 && c.size < end && end <= c.shown {
		if size, err := c.text.Size(ctx); err == nil {
			c.size = min(c.shown, size) // what was shown may have been an estimate
		}
		c.shown = 0
	}
	if c.eofsDue > 0 {
		if position >= c.size {
			c.eofsDue--
			return 0, nil
		}
		if left := c.size - position; left < int64(len(p)) {
			p = p[:left]
		} else if left == int64(len(p)) && len(p) >= splitReadBytes {
			c.eofsDue = 2 // the kernel may use up the first on the rest of this read(2)
		}
	}
	n, err := c.Fill(ctx, p, position)
	c.next = position + int64(n)
	if n > 0 {
		return n, nil // the next read meets the error
	}
	return 0, err
}

func (c *cursor) Fill(ctx context.Context, p []byte, position int64) (int, error) {
	if position+int64(len(p)) > c.size {
		size, err := c.text.Size(ctx)
		if err != nil && position >= c.size {
			return 0, err
		}
		if err == nil && c.eofsDue == 0 {
			c.size = size
		}
	}
	return c.cursor.ReadAt(ctx, p, position)
}

func (c *cursor) Close() {
	if c.ahead != nil {
		c.ahead.Close()
	}
	c.cursor.Close()
	c.onClose()
}

func (c *cursor) Save(record *savestate.Record, fields *savestate.Encoder) {
	fields.Int(c.size)
	record.Save()
}

func reopenCursor(ctx context.Context, content vfs.Content, saved vfs.SavedHandle) (vfs.Handle, error) {
	h, err := content.Open(ctx, saved.Mode)
	if err != nil {
		return h, err
	}
	c, ok := h.Reader.(*cursor)
	if !ok { // the view no longer fits the cache, and a stream cannot go on from the middle
		h.Reader.Close()
		return vfs.Handle{}, node.ErrNotSaved()
	}
	c.size, c.resumed = saved.Fields.Int(), true
	return h, nil
}
