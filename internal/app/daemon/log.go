package daemon

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"topicfs/internal/base/fault"
)

// logOutput is where a command's messages go: to the user, to a log file, or to both.
type logOutput struct {
	mu      sync.Mutex
	console io.Writer // nil once detached
	file    *os.File  // nil unless asked for, and set before anything is logged; its lines carry the time
}

// NewLogHandler returns the handler of a command that logs only to its user.
func NewLogHandler(console io.Writer) slog.Handler {
	return logHandler{out: &logOutput{console: console}}
}

// detach leaves only the file, and returns the console that it had.
func (o *logOutput) detach() (console io.Writer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	console, o.console = o.console, nil
	return console
}

func (o *logOutput) print(at time.Time, line string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.console != nil {
		fmt.Fprintf(o.console, "topicfs: %s\n", line)
	}
	if o.file != nil {
		fmt.Fprintf(o.file, "%s %s\n", at.UTC().Format("2006-01-02T15:04:05.000Z"), line)
	}
}

// logHandler writes each message as one sentence: "path: cause; remedy".
type logHandler struct {
	out   *logOutput
	attrs []slog.Attr
}

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logHandler{h.out, slices.Concat(h.attrs, attrs)}
}

func (h logHandler) WithGroup(string) slog.Handler { return h }

func (h logHandler) Handle(_ context.Context, record slog.Record) error {
	path, line, remedy := fault.Columns(record, h.attrs)
	if path != "" {
		line = path + ": " + line
	}
	if remedy != "" {
		line += "; " + remedy
	}
	// A name from a user of the mount must not forge a line or steer a terminal.
	h.out.print(record.Time, strings.Map(func(r rune) rune {
		if r < ' ' || r == 0x7f {
			return '?'
		}
		return r
	}, line))
	return nil
}
