package tree

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"topicfs/internal/base/fault"
)

// ErrorLog is a slog.Handler that keeps the last warnings and errors for .topicfs/errors,
// and the last other messages, such as deletions, for .topicfs/notices. It passes everything on.
type ErrorLog struct {
	next           slog.Handler
	attrs          []slog.Attr
	lines, notices *recentLines
	users          *userErrors
}

// NewErrorLog returns an empty log in front of next.
func NewErrorLog(next slog.Handler) *ErrorLog {
	return &ErrorLog{
		next: next, lines: &recentLines{limit: keptErrors}, notices: &recentLines{limit: keptErrors},
		users: &userErrors{byUser: map[uint32]*recentLines{}},
	}
}

func (l *ErrorLog) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo || l.next.Enabled(ctx, level)
}

func (l *ErrorLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *l
	with.next, with.attrs = l.next.WithAttrs(attrs), slices.Concat(l.attrs, attrs)
	return &with
}

func (l *ErrorLog) WithGroup(name string) slog.Handler {
	with := *l
	with.next = l.next.WithGroup(name)
	return &with
}

func (l *ErrorLog) Handle(ctx context.Context, record slog.Record) error {
	if record.Level >= slog.LevelWarn {
		l.lines.add(l.render(record), record.Time)
	} else if record.Level >= slog.LevelInfo {
		l.notices.add(l.render(record), record.Time)
	}
	if !l.next.Enabled(ctx, record.Level) {
		return nil
	}
	return l.next.Handle(ctx, record)
}

func (l *ErrorLog) render(record slog.Record) string {
	var path, remedy string
	cause := record.Message
	take := func(attr slog.Attr) bool {
		switch attr.Key {
		case fault.PathKey:
			path = attr.Value.String()
		case fault.RemedyKey:
			remedy = attr.Value.String()
		default:
			cause += " " + attr.String()
		}
		return true
	}
	for _, attr := range l.attrs {
		take(attr)
	}
	record.Attrs(take)
	return errorLine(record.Time, path, cause, remedy)
}

// errorLine puts a TAB between the columns.
func errorLine(at time.Time, path, cause, remedy string) string {
	column := func(text string) string { return cmp.Or(printable(text), "-") }
	return fmt.Sprintf("%s\t%s\t%s\t%s\n", at.UTC().Format(timeLayout), column(path), column(cause), column(remedy))
}

// printable escapes whatever could forge a line or drive a terminal, and cuts overlong text.
func printable(text string) string {
	const longest = 2000
	var out strings.Builder
	for len(text) > 0 && out.Len() < longest {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			for _, b := range []byte(text[:size]) {
				fmt.Fprintf(&out, `\x%02x`, b)
			}
		}
		text = text[size:]
	}
	if len(text) > 0 {
		out.WriteString("...")
	}
	return out.String()
}
