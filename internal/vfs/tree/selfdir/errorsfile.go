package selfdir

import (
	"bytes"
	"cmp"
	"context"
	"sync"
	"time"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
)

const keptErrors = 1000

// recentLines is the last lines of an error log.
type recentLines struct {
	limit int

	mu      sync.Mutex
	text    []byte // only ever appended to or cut at the front, so that readers can share it
	count   int
	start   int64             // the position of text in all that was ever added
	changed int64             // in Unix nanoseconds
	record  *savestate.Record // may be nil
}

func (r *recentLines) add(line string, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	dropped := 0
	if r.count < r.limit {
		r.count++
	} else {
		dropped = bytes.IndexByte(r.text, '\n') + 1
	}
	r.text, r.start, r.changed = append(r.text[dropped:], line...), r.start+int64(dropped), at.UnixNano()
	if r.record != nil {
		r.fields(r.record.Fields().Codec())
		r.record.Extend(dropped, len(r.text)-len(line), r.text)
	}
}

func (r *recentLines) snapshot() (text []byte, start, changed int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text, r.start, r.changed
}

// fields is r in the takeover state. The record's data is the lines.
func (r *recentLines) fields(c savestate.Codec) {
	savestate.Int(c, &r.start)
	savestate.Int(c, &r.changed)
}

// keepIn puts the lines that a record has before those that r has, and saves all there from now on.
func (r *recentLines) keepIn(record *savestate.Record) {
	r.mu.Lock()
	own, changed := r.text, time.Unix(0, r.changed)
	r.text, _ = record.Decode(r.fields)
	r.count, r.record = bytes.Count(r.text, []byte("\n")), record
	r.mu.Unlock()
	for line := range bytes.Lines(own) {
		r.add(string(line), changed)
	}
}

// errorsFile is .topicfs/errors or .topicfs/notices. Like a log, it grows while it is open.
type errorsFile struct {
	node.Base
	user  uint32 // whose own refusals it has, or 0 if it is not one user's
	lines func() *recentLines
}

func (f *errorsFile) Access() engine.Access {
	access := f.Base.Access()
	access.UID = cmp.Or(f.user, access.UID)
	return access
}

func (f *errorsFile) Load(_ context.Context, previous vfs.Content) (vfs.Content, error) {
	text, start, _ := f.lines().snapshot()
	if old, ok := previous.(*errorsContent); ok && old.origin == start {
		return old, nil
	}
	return &errorsContent{file: f, origin: start, head: text}, nil
}

// errorsContent keeps the lines that it started with, so that new ones cannot push them out under cat.
type errorsContent struct {
	file   *errorsFile
	origin int64
	head   []byte
}

func (c *errorsContent) Stat(context.Context) (vfs.Stat, error) {
	text, start, changed := c.file.lines().snapshot()
	return vfs.Stat{Size: start + int64(len(text)) - c.origin, Modified: time.Unix(0, cmp.Or(changed, c.file.Created().UnixNano()))}, nil
}

func (c *errorsContent) Open(_ context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if mode.Write {
		return vfs.Handle{}, fault.Denied.Errorf("this file can only be read").
			Remedy("it keeps only the last %d lines by itself", c.file.lines().limit)
	}
	return vfs.Handle{Reader: c}, nil
}

func (c *errorsContent) Read(ctx context.Context, p []byte, position int64) (int, error) {
	n, err := c.Fill(ctx, p, position)
	if n > 0 {
		return n, nil // the next read meets the error
	}
	return 0, err
}

func (c *errorsContent) Fill(_ context.Context, p []byte, position int64) (int, error) {
	n := copy(p, c.head[min(position, int64(len(c.head))):])
	text, start, _ := c.file.lines().snapshot()
	if skip := c.origin + position + int64(n) - start; skip >= 0 {
		n += copy(p[n:], text[min(skip, int64(len(text))):])
	} else if n < len(p) {
		return n, fault.Stale.Errorf("newer lines have pushed out the next one")
	}
	return n, nil
}

func (c *errorsContent) Close()         {}
func (c *errorsContent) Footprint() int { return len(c.head) }

func (c *errorsContent) fields(codec savestate.Codec)    { savestate.Int(codec, &c.origin) }
func (c *errorsContent) SaveTo(record *savestate.Record) { record.Encode(c.fields, c.head) }

func (f *errorsFile) Restore(_ context.Context, record *savestate.Record) (vfs.Content, error) {
	c := &errorsContent{file: f}
	var found bool
	if c.head, found = record.Decode(c.fields); !found {
		return nil, node.ErrNotSaved()
	}
	return c, nil
}
