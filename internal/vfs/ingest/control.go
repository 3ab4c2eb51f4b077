package ingest

import (
	"bytes"
	"context"
	"errors"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format"
)

// LineSink takes the lines of a control file, trimmed and never blank.
// It may not keep their bytes.
type LineSink interface {
	Line(ctx context.Context, line []byte) error
	// Flush follows the lines of each write, also after a bad one.
	Flush(ctx context.Context) error
	// Check returns the error that Line is sure to give, and changes nothing.
	Check(ctx context.Context, line []byte) error
}

// NewControlWriter returns the Writer of a control file.
func NewControlWriter(sink LineSink, account budget.Account) Writer {
	return strict(&lineWriter{target: &control{sink: sink}, pending: held{budget: account}})
}

type control struct {
	sink  LineSink
	taken int // lines since the last flush
	// interrupted is returned by flush. Coming only from add, it would count as a bad line, and fail all later writes.
	interrupted error
}

func (c *control) add(ctx context.Context, lines []byte, first bool) (used int, err error) {
	for line := range bytes.Lines(lines) {
		text, err := c.clean(line[:len(line)-len(newline)], first && used == 0)
		if err != nil {
			return used, err
		}
		if len(text) > 0 {
			err := c.sink.Line(ctx, text)
			if errors.Is(err, context.Canceled) {
				c.interrupted = err
			}
			if err != nil {
				return used, err
			}
			c.taken++
		}
		used += len(line)
	}
	return used, nil
}

func (c *control) clean(line []byte, first bool) ([]byte, error) {
	if first {
		if err := checkEncoding(line); err != nil {
			return nil, err
		}
	}
	text := bytes.TrimSpace(trimEnds(line, true))
	// Taken as one line, the later ones would pass for a comment or for more columns.
	if bytes.IndexByte(text, '\r') >= 0 {
		return nil, format.ErrBareCR()
	}
	return text, c.checkStart(line, first)
}

func (c *control) flush(ctx context.Context) (stored int, err error) {
	stored, err, c.taken, c.interrupted = c.taken, c.interrupted, 0, nil
	if err := c.sink.Flush(ctx); err != nil {
		return 0, err
	}
	return stored, err
}

func (c *control) blank(line []byte, _ bool) bool {
	return len(bytes.TrimSpace(trimEnds(line, true))) == 0
}

func (c *control) checkStart(start []byte, _ bool) error {
	const longestCommand = 64 << 10
	limit := int64(longestCommand)
	// A group's commit file takes whole records of .jsonl, which may be much longer.
	if len(start) > longestCommand && bytes.HasPrefix(bytes.TrimSpace(trimEnds(start[:longestCommand], true)), []byte("{")) {
		limit = format.MaxJSONLine(batch.MaxBytes)
	}
	if int64(len(start)) > limit {
		return fault.Invalid.Errorf("the line is longer than %d bytes", limit)
	}
	return nil
}

func (c *control) check(ctx context.Context, line []byte, first bool) error {
	line, err := c.clean(line, first)
	if err != nil || len(line) == 0 {
		return err
	}
	return c.sink.Check(ctx, line)
}
