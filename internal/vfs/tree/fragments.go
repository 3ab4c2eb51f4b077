package tree

import (
	"fmt"

	"topicfs/internal/base/fault"
)

// Drop sets aside, counts and reports a piece of a line or a value that did not come whole.
func (t *Tree) Drop(user uint32, at Node, unfinished []byte, cause string) {
	what := "line"
	if at.Flags().OneValue {
		what = "value"
	}
	remedy := setAside(at, unfinished, len(unfinished), cause)
	t.ReportTo(user, at.Path(), fault.Invalid.Errorf("an unfinished %s of %d bytes was not stored: %s", what, len(unfinished), cause).Remedy("%s", remedy))
}

// setAside counts a line or a value that was not stored, keeps its start, and says where.
func setAside(at Node, start []byte, size int, cause string) string {
	if info := at.Topic().Info(); !info.Deleted {
		at.Topic().Metrics().Dropped(info.Name)
	}
	file, err := at.Topic().KeepFragment(at.Path(), cause, start, size)
	if err != nil {
		return fmt.Sprintf("write it again; the bytes could not be kept aside: %v", err)
	}
	return "the bytes are in " + file
}
