package tree

import (
	"fmt"

	"topicfs/internal/base/fault"
)

// Drop sets aside, counts and reports the start of a line or a value that its writer never ended.
func (t *Tree) Drop(user uint32, at Node, unfinished []byte, cause string) {
	what := "line"
	if at.Flags().OneValue {
		what = "value"
	}
	remedy := setAside(at, unfinished, cause)
	at.Topic().Metrics().Dropped(at.Topic().Info().Name)
	t.ReportTo(user, at.Path(), fault.Invalid.Errorf("an unfinished %s of %d bytes was not stored: %s", what, len(unfinished), cause).Remedy("%s", remedy))
}

// setAside keeps bytes that were not stored, and says where they are.
func setAside(at Node, unstored []byte, cause string) string {
	file, err := at.Topic().KeepFragment(at.Path(), cause, unstored)
	if err != nil {
		return fmt.Sprintf("write it again; the bytes could not be kept aside: %v", err)
	}
	return "the bytes are in " + file
}
