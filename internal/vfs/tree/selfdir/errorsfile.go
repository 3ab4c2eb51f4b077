package selfdir

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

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

// savedLines is recentLines in the takeover state. The record's data is the lines.
type savedLines struct {
	start   int64
	changed int64 // in Unix nanoseconds
}

func (s *savedLines) fields(c savestate.Codec) {
	savestate.Int(c, &s.start)
	savestate.Int(c, &s.changed)
}

func (r *recentLines) keepIn(record *savestate.Record) {
	r.mu.Lock()
	own, changed := r.lines, r.changed
	r.lines, r.start, r.end, r.record = nil, 0, 0, record
	var saved savedLines
	if text, found := record.Decode(saved.fields); found {
		r.start, r.changed = saved.start, time.Unix(0, saved.changed)
		r.lines, r.savedFrom, r.end = slices.Collect(strings.Lines(string(text))), r.start, r.start+int64(len(text))
	}
	r.mu.Unlock()
	for _, line := range own {
		r.add(line, changed)
	}
}

// saveLine follows the adding of a line, and needs mu.
func (r *recentLines) saveLine(line string) {
	if r.record == nil {
		return
	}
	saved := savedLines{r.start, r.changed.UnixNano()}
	saved.fields(r.record.Fields().Codec())
	pieces := make([][]byte, len(r.lines))
	for i, line := range r.lines {
		pieces[i] = unsafe.Slice(unsafe.StringData(line), len(line))
	}
	r.record.Extend(int(r.start-r.savedFrom), int(r.end-r.start)-len(line), pieces...)
	r.savedFrom = r.start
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
	more, kept := c.file.lines().readAt(p[n:], c.origin+position+int64(n))
	if n < len(p) && !kept {
		return n, fault.Stale.Errorf("newer lines have pushed out the next one")
	}
	return n + more, nil
}

func (c *errorsContent) Close()         {}
func (c *errorsContent) Footprint() int { return len(c.head) }

func (c *errorsContent) fields(codec savestate.Codec)    { savestate.Int(codec, &c.origin) }
func (c *errorsContent) SaveTo(record *savestate.Record) { record.Encode(c.fields, []byte(c.head)) }

func (f *errorsFile) Restore(_ context.Context, record *savestate.Record) (vfs.Content, error) {
	c := &errorsContent{file: f}
	head, found := record.Decode(c.fields)
	if !found {
		return nil, node.ErrNotSaved()
	}
	c.head = string(head)
	return c, nil
}
