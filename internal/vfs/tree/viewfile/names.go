package viewfile

import (
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/tree/node"
)

// viewName is the name of a view, taken apart: STEM[.FORMAT][.follow].
type viewName struct {
	stem   string
	format format.Format
	follow bool
}

func parseViewName(name string) viewName {
	rest, follow := strings.CutSuffix(name, ".follow")
	stem, form := format.CutSuffix(rest)
	return viewName{stem: stem, format: form, follow: follow}
}

// parseOffsets reads the stem of a name in offset/: N, N-M, N- or -COUNT.
func parseOffsets(stem string) (selection, error) {
	left, right, ranged := strings.Cut(stem, "-")
	first, hasFirst := node.ParseCount(left)
	last, hasLast := node.ParseCount(right)
	switch {
	case hasFirst && !ranged:
		return selection{from: atOffset(first), to: atOffset(first + 1), single: true}, nil
	case hasFirst && right == "":
		return selection{from: atOffset(first)}, nil
	case hasLast && left == "":
		return selection{from: atEnd, last: last}, nil
	case hasFirst && hasLast && first <= last:
		return selection{from: atOffset(first), to: atOffset(last + 1)}, nil
	case hasFirst && hasLast:
		return selection{}, fault.NotFound.Errorf("the range ends before it starts").Remedy("use %d-%d", last, first)
	}
	return selection{}, fault.NotFound.Errorf("%q names no offsets", stem).Remedy("use 42, 100-199, 100- or -10")
}
