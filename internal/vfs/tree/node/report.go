package node

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// Report says why something at path was refused, and what can be done about it.
func (e *Env) Report(path string, err error) { e.ReportTo(e.Owner.UID, path, err) }

// ReportTo is Report for a user's call, which that user can then read of too.
func (e *Env) ReportTo(user uint32, path string, err error) {
	var kind fault.Kind
	if fault.RemedyOf(err) == "" && errors.As(err, &kind) {
		err = kind.Errorf("%w", err).Remedy("%s", cmp.Or(generalRemedies[kind], "see .topicfs/help"))
	}
	fault.Report(e.Log, Printable(path), err)
	if !e.IsPrivileged(user) {
		e.TellUser(user, e.Now(), path, err)
	}
}

// generalRemedies is for errors that bring no remedy of their own.
var generalRemedies = map[fault.Kind]string{
	fault.Stale:    "open the path again",
	fault.NotFound: "open the path again",
	fault.ReadOnly: "write to a source that is mounted writable",
	fault.Damaged:  "run topicfs check on the data folder",
	fault.NoSpace:  "lower a topic's retention and write clean to its ctl, or delete a topic",
	fault.Timeout:  "try again later",
	fault.Busy:     "try again later",
	fault.Closed:   "mount it again",
}

// Drop sets aside, counts and reports a piece of a line or a value that did not come whole.
func (e *Env) Drop(user uint32, at vfs.Node, unfinished []byte, cause string) {
	what := "line"
	if at.Flags().OneValue {
		what = "value"
	}
	remedy := e.SetAside(at, unfinished, len(unfinished), cause)
	err := fault.Invalid.Errorf("an unfinished %s of %d bytes was not stored: %s", what, len(unfinished), cause)
	e.ReportTo(user, at.Path(), err.Remedy("%s", remedy))
}

// DropUnrestored is Drop for a file that a takeover has not found again, since its cluster is away.
// It returns the report rather than log it.
func (e *Env) DropUnrestored(path string, unfinished []byte) error {
	const cause = "the mount ended before its cluster was back"
	return fault.Timeout.Errorf("%d bytes that were written to %s were not stored: %s", len(unfinished), path, cause).
		Remedy("%s", whereKept(e.Engine.Source().Fragments().Keep(e.Now(), path, cause, unfinished, len(unfinished))))
}

// SetAside counts a line or a value that was not stored, keeps its start, and says where.
func (e *Env) SetAside(at vfs.Node, start []byte, size int, cause string) string {
	info := at.Topic().Info()
	if info.Deleted { // its fragments have been deleted with it, and so must this one be
		return whereKept("", fault.TopicDeleted(info.Name))
	}
	at.Topic().Metrics().Dropped(info.Name)
	return whereKept(e.Engine.Source().Fragments().Keep(e.Now(), at.Path(), cause, start, size))
}

func whereKept(file string, err error) string {
	if err != nil {
		return fmt.Sprintf("write it again; the bytes could not be kept aside: %v", err)
	}
	return "the bytes are in " + file
}

// Printable escapes whatever could forge a line or drive a terminal, and cuts overlong text.
func Printable(text string) string {
	const maxBytes = 2000
	var out strings.Builder
	for len(text) > 0 && out.Len() < maxBytes {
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
