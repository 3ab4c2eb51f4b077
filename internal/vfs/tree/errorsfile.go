package tree

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
)

const keptErrors = 1000

// recentLines is the last lines of an error log.
type recentLines struct {
	limit int

	mu         sync.Mutex
	lines      []string
	start, end int64 // positions in the whole text
	changed    time.Time
	record     *savestate.Record // may be nil
	savedFrom  int64             // where the record's text starts
}

func (r *recentLines) add(line string, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.lines) == r.limit {
		r.start += int64(len(r.lines[0]))
		r.lines = r.lines[1:]
	}
	r.lines = append(r.lines, line)
	r.end += int64(len(line))
	r.changed = at
	r.saveLine(line)
}

// readAt reports false if the line at position is no longer kept.
func (r *recentLines) readAt(p []byte, position int64) (n int, kept bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	skip := position - r.start
	if skip < 0 {
		return 0, false
	}
	for _, line := range r.lines {
		if skip < int64(len(line)) {
			n += copy(p[n:], line[skip:])
		}
		skip = max(skip-int64(len(line)), 0)
	}
	return n, true
}

const noticesName = "notices"

// errorsFile is .topicfs/errors or .topicfs/notices. Like a log, it grows while it is open.
type errorsFile struct {
	baseNode
	user  uint32 // whose own refusals it has, or 0 if it is not one user's
	lines func() *recentLines
}

func (f *errorsFile) Access() engine.Access {
	access := f.baseNode.Access()
	access.UID = cmp.Or(f.user, access.UID)
	return access
}

func (f *errorsFile) Load(_ context.Context, previous vfs.Content) (vfs.Content, error) {
	lines := f.lines()
	lines.mu.Lock()
	defer lines.mu.Unlock()
	if old, ok := previous.(*errorsContent); ok && old.origin == lines.start {
		return old, nil
	}
	return &errorsContent{file: f, origin: lines.start, head: strings.Join(lines.lines, "")}, nil
}

// errorsContent keeps the lines that it started with, so that new ones cannot push them out under cat.
type errorsContent struct {
	file   *errorsFile
	origin int64
	head   string
}

func (c *errorsContent) Stat(context.Context) (vfs.Stat, error) {
	lines := c.file.lines()
	lines.mu.Lock()
	defer lines.mu.Unlock()
	stat := vfs.Stat{Size: lines.end - c.origin, Modified: lines.changed}
	if stat.Modified.IsZero() {
		stat.Modified = c.file.Created()
	}
	return stat, nil
}

func (c *errorsContent) Open(_ context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if mode.Write {
		return vfs.Handle{}, fault.Denied.Errorf("this file can only be read").Remedy("it keeps only the last %d lines by itself", c.file.lines().limit)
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
	more, kept := c.file.lines().readAt(p[n:], c.origin+position+int64(n))
	if n < len(p) && !kept {
		return n, fault.Stale.Errorf("newer lines have pushed out the next one")
	}
	return n + more, nil
}

func (c *errorsContent) Close() {}
