package selfdir

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/tree/table"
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

// TellUser keeps a refusal in the file of the user whose call it was.
func (l *ErrorLog) TellUser(user uint32, at time.Time, path string, err error) {
	l.users.of(user, true).add(errorLine(at, path, err.Error(), fault.RemedyOf(err)), at)
}

// KeepIn puts a predecessor's lines before those that the log has, and keeps all in the state from now on.
func (l *ErrorLog) KeepIn(state *savestate.State) {
	l.lines.keepIn(state.Record(savestate.Errors, 0))
	l.notices.keepIn(state.Record(savestate.Notices, 0))
	l.users.keepIn(state)
}

func (l *ErrorLog) render(record slog.Record) string {
	path, cause, remedy := fault.Columns(record, l.attrs)
	return errorLine(record.Time, path, cause, remedy)
}

// errorLine puts a TAB between the columns.
func errorLine(at time.Time, path, cause, remedy string) string {
	column := func(text string) string { return cmp.Or(node.Printable(text), "-") }
	return fmt.Sprintf("%s\t%s\t%s\t%s\n", at.UTC().Format(table.TimeLayout), column(path), column(cause), column(remedy))
}

// Root and the daemon's user read every refusal. Each other user has a file of their own,
// .topicfs/errors.UID, to which the name errors leads them. The kernel keeps one size and one
// page cache for a file, so users could not share one and still see different lines.
const (
	errorsName = "errors"
	// keptUserErrors is how many lines are kept for each of the first maxErrorUsers users.
	keptUserErrors = 100
	maxErrorUsers  = 1024
)

// NameFor returns the name by which to look up what a user means by a name in any folder.
func NameFor(user uint32, folder vfs.Folder, name string) string {
	if f, ok := folder.(*Folder); ok && name == errorsName && !f.Env.IsPrivileged(user) {
		return errorsName + "." + strconv.FormatUint(uint64(user), 10)
	}
	return name
}

// parseErrorsUser reads errors.UID.
func parseErrorsUser(name string) (user uint32, ok bool) {
	digits, found := strings.CutPrefix(name, errorsName+".")
	n, err := strconv.ParseUint(digits, 10, 32)
	return uint32(n), found && err == nil && n != 0
}

// userErrors is the refusals of each user's own calls.
type userErrors struct {
	mu     sync.Mutex
	byUser map[uint32]*recentLines
	state  *savestate.State // may be nil
}

// of returns a user's lines. For a user without any, it returns an empty list, which it keeps if create is set and there is room.
func (u *userErrors) of(user uint32, create bool) *recentLines {
	u.mu.Lock()
	defer u.mu.Unlock()
	lines := u.byUser[user]
	if lines == nil {
		lines = &recentLines{limit: keptUserErrors}
		if create && len(u.byUser) < maxErrorUsers {
			lines.record = u.state.Record(savestate.Errors, uint64(user))
			u.byUser[user] = lines
		}
	}
	return lines
}

// keepIn takes over a predecessor's lines. It comes before any user's call.
func (u *userErrors) keepIn(state *savestate.State) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.state = state
	for user, record := range state.Records(savestate.Errors) {
		lines := &recentLines{limit: keptUserErrors}
		lines.keepIn(record)
		u.byUser[uint32(user)] = lines
	}
}
