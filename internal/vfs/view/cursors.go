package view

import (
	"context"
	"slices"
)

// maxPlaces is how many threads can each read on through one descriptor without a seek.
const maxPlaces = 8

// Cursors reads a File for one descriptor. Threads that share it, as DuckDB's do, each go on from
// a place of their own, and a seek in a merge is costly. So each place that a read has come back
// to gets its own Cursor. It serves one goroutine at a time.
type Cursors struct {
	file    *File
	limits  Limits
	current place
	left    []place // oldest first
}

// place is where a read ended.
type place struct {
	position int64
	cursor   *Cursor // nil if it has moved on
}

// NewCursors returns cursors that hold no buffers until they read.
func (f *File) NewCursors(limits Limits) *Cursors {
	return &Cursors{file: f, limits: limits, current: place{cursor: f.NewCursor(limits)}}
}

// ReadAt is Cursor.ReadAt.
func (c *Cursors) ReadAt(ctx context.Context, p []byte, position int64) (int, error) {
	if position != c.current.position {
		c.turnTo(position)
	}
	n, err := c.current.cursor.ReadAt(ctx, p, position)
	c.current.position = position + int64(n)
	return n, err
}

func (c *Cursors) turnTo(position int64) {
	old := c.current
	if i := slices.IndexFunc(c.left, func(p place) bool { return p.position == position }); i < 0 {
		old.cursor = nil // the current cursor seeks, and only its old position is remembered
	} else {
		c.current, c.left = c.left[i], slices.Concat(c.left[:i], c.left[i+1:])
	}
	if c.current.cursor == nil {
		c.current.cursor = c.file.NewCursor(c.limits)
	}
	c.left = append(c.left, old)
	if len(c.left) > maxPlaces {
		c.left[0].close()
		c.left = slices.Delete(c.left, 0, 1)
	}
}

func (p place) close() {
	if p.cursor != nil {
		p.cursor.Close()
	}
}

// Close gives back all buffers.
func (c *Cursors) Close() {
	for _, p := range append(c.left, c.current) {
		p.close()
	}
}
