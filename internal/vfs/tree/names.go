package tree

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/vfs/format"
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
	first, hasFirst := parseCount(left)
	last, hasLast := parseCount(right)
	switch {
	case hasFirst && !ranged:
		return selection{from: atOffset(first), to: atOffset(first + 1), single: true}, nil
	case hasFirst && right == "":
		return selection{from: atOffset(first)}, nil
	case hasLast && left == "":
		return selection{from: beforeLast(last)}, nil
	case hasFirst && hasLast && first <= last:
		return selection{from: atOffset(first), to: atOffset(last + 1)}, nil
	case hasFirst && hasLast:
		return selection{}, fault.NotFound.Errorf("the range ends before it starts").Remedy("use %d-%d", last, first)
	}
	return selection{}, fault.NotFound.Errorf("%q names no offsets", stem).Remedy("use 42, 100-199, 100- or -10")
}

// parseCount reads digits alone. It leaves room above, for the end of a range that does not grow.
func parseCount(digits string) (int64, bool) {
	n, err := strconv.ParseUint(digits, 10, 63)
	return min(int64(n), math.MaxInt64-2), err == nil
}

// parseTimes reads the stem of a name in time/: T, T1..T2, T1.. or ..T2.
func parseTimes(stem string, now time.Time) (selection, error) {
	left, right, ranged := strings.Cut(stem, "..")
	bounds := [2]offsetResolver{atOffset(0), nil}
	millis := [2]int64{0, math.MaxInt64}
	for i, text := range [2]string{left, right} {
		if text == "" && (ranged || i > 0) {
			continue
		}
		var ok bool
		if millis[i], ok = parseTime(text, now); !ok {
			return selection{}, fault.NotFound.Errorf("%q is not a time", text).Remedy(timeForms)
		}
		bounds[i] = atTime(millis[i])
	}
	if millis[0] > millis[1] {
		return selection{}, fault.NotFound.Errorf("the range ends before it starts").Remedy("use %s..%s", right, left)
	}
	return selection{from: bounds[0], to: bounds[1]}, nil
}

const timeForms = "use 2026-12-25, 2026-12-25T10:30:00+05:30, Unix seconds (10 digits) or milliseconds (13), or an age such as -15m"

var (
	agePattern  = regexp.MustCompile(`^-?(\d[\d.a-z]*[a-z])$`)
	datePattern = regexp.MustCompile(
		`^(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d)(?::(\d\d)(?::(\d\d(?:[.,]\d{1,9})?))?)?)? ?(?:[Zz]|([+-]\d\d)(?::?(\d\d))?)?$`)
)

// parseTime returns Unix milliseconds, never below 0.
func parseTime(text string, now time.Time) (int64, bool) {
	if n, ok := parseCount(text); ok {
		if len(text) == 10 {
			return n * 1000, true
		}
		return n, len(text) == 13
	}
	if m := agePattern.FindStringSubmatch(text); m != nil {
		age, err := settings.ParseMillis(m[1])
		return max(now.UnixMilli()-age, 0), err == nil
	}
	m := datePattern.FindStringSubmatch(text)
	if m == nil {
		return 0, false
	}
	field := func(i int) string { return cmp.Or(m[i], "00") }
	at, err := time.Parse(time.RFC3339, m[1]+"T"+field(2)+":"+field(3)+":"+field(4)+cmp.Or(m[5], "+00")+":"+field(6))
	// Round up, since a record in the millisecond before a finer time is not at or after it.
	return max(at.Add(time.Millisecond-1).UnixMilli(), 0), err == nil
}
