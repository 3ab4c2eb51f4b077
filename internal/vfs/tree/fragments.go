package tree

import (
	"fmt"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// Drop sets aside, counts and reports a piece of a line or a value that did not come whole.
func (t *Tree) Drop(user uint32, at vfs.Node, unfinished []byte, cause string) {
	what := "line"
	if at.Flags().OneValue {
		what = "value"
	}
	remedy := setAside(at, unfinished, len(unfinished), cause)
	t.ReportTo(user, at.Path(), fault.Invalid.Errorf("an unfinished %s of %d bytes was not stored: %s", what, len(unfinished), cause).Remedy("%s", remedy))
}

// DropUnrestored is Drop for a file that a takeover has not found again, since its cluster is away. It returns what it has to say.
func (t *Tree) DropUnrestored(path string, unfinished []byte) error {
	const cause = "the mount ended before its cluster was back"
	return fault.Timeout.Errorf("%d bytes that were written to %s were not stored: %s", len(unfinished), path, cause).
		Remedy("%s", whereKept(t.engine.KeepFragment(path, cause, unfinished, len(unfinished))))
}

// setAside counts a line or a value that was not stored, keeps its start, and says where.
func setAside(at vfs.Node, start []byte, size int, cause string) string {
	if info := at.Topic().Info(); !info.Deleted {
		at.Topic().Metrics().Dropped(info.Name)
	}
	return whereKept(at.Topic().KeepFragment(at.Path(), cause, start, size))
}

func whereKept(file string, err error) string {
	if err != nil {
		return fmt.Sprintf("write it again; the bytes could not be kept aside: %v", err)
	}
	return "the bytes are in " + file
}
