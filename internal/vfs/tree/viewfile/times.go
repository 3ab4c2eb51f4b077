package viewfile

import (
	"cmp"
	"math"
	"regexp"
	"strings"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/vfs/tree/node"
)

// parseTimes reads the stem of a name in time/: T, T1..T2, T1..+LENGTH, T1.. or ..T2.
func parseTimes(stem string, now time.Time) (selection, error) {
	left, right, ranged := strings.Cut(stem, "..")
	if m := dashedPattern.FindStringSubmatch(stem); m != nil {
		return selection{}, errDashed(m[1], m[2])
	}
	records := selection{from: atOffset(0)}
	var start, end int64
	var ok bool
	if left != "" || !ranged {
		if start, ok = ParseTime(left, now); !ok {
			return selection{}, errNotTime(left)
		}
		records.from = atTime(start)
	}
	switch {
	case right == "":
		return records, nil
	case left == "":
		end, ok = ParseTime(right, now)
	default:
		end, ok = parseEnd(right, start, now)
	}
	if !ok {
		return selection{}, errNotTime(right)
	}
	if start > end {
		return selection{}, fault.NotFound.Errorf("the range ends before it starts").Remedy("use %s..%s", right, left)
	}
	// Timestamps need not rise, so a record of the window may lie anywhere after the first that is late enough.
	return selection{from: atTime(start), to: atEnd, window: &batch.Window{From: start, To: end}}, nil
}

// dashedPattern matches a range that is spelt as in offset/. Most such names would pass for a time and its zone.
var dashedPattern = regexp.MustCompile(
	`^(\d\d?:\d\d(?::\d\d)?|\d{4}-\d\d-\d\d(?: \d\d:\d\d)?|(?i:today|yesterday) \d\d?:\d\d)-(\d\d?(?::\d\d){0,2}|\d{4}-\d\d-\d\d)$`)

func errDashed(left, right string) error {
	return fault.NotFound.Errorf("a dash after a time may mean a range or a zone").
		Remedy("write a range with two dots, as in %s..%s, and a zone with four digits, as in 09:00-1000", left, right)
}

func errNotTime(text string) error {
	if strings.HasPrefix(text, "+") {
		return fault.NotFound.Errorf("%q is not a time", text).Remedy("a length needs a start and a unit, as in 14:05..+5m")
	}
	return fault.NotFound.Errorf("%q is not a time", text).
		Remedy("use 2026-12-25, 2026-12-25T10:30:00+05:30, 14:05, now, today, yesterday 14:05, " +
			"Unix seconds (10 digits) or milliseconds (13), or an age such as -15m")
}

// parseEnd is parseTime for the end of a range. That may also be a length, and a time of day
// is its first occurrence from the start on.
func parseEnd(text string, start int64, now time.Time) (int64, bool) {
	if m := lengthPattern.FindStringSubmatch(text); m != nil {
		length, err := settings.ParseMillis(m[1])
		return start + min(length, math.MaxInt64-start), err == nil
	}
	if ofDay, ok := parseTimeOfDay(text); ok {
		return start + withinDay(ofDay-start), true
	}
	return ParseTime(text, now)
}

const dayMillis = 24 * 60 * 60 * 1000

func withinDay(millis int64) int64 { return (millis%dayMillis + dayMillis) % dayMillis }

// parseTimeOfDay reads 14:05, with optional seconds and zone. It returns one of its occurrences.
func parseTimeOfDay(text string) (int64, bool) {
	switch strings.IndexByte(text, ':') {
	case 1:
		text = "0" + text
	case 2:
	default:
		return 0, false
	}
	return parseDate("2000-01-01T" + text)
}

var (
	agePattern    = regexp.MustCompile(`^-?(\d[\d.a-z]*[a-z])$`)
	lengthPattern = regexp.MustCompile(`^\+(\d[\d.a-z]*[a-z])$`)
	dayPattern    = regexp.MustCompile(`^(?i:(today|yesterday))(?:[Tt ](\d\d?(?::\d\d[\d:.,]*)?))?( ?(?:[Zz]|[+-]\d\d(?::?\d\d)?))?$`)
	datePattern   = regexp.MustCompile(
		`^(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d)(?::(\d\d)(?::(\d\d(?:[.,]\d{1,9})?))?)?)? ?(?:[Zz]|([+-]\d\d)(?::?(\d\d))?)?$`)
)

// ParseTime returns Unix milliseconds, never below 0. A time of day is its latest occurrence.
func ParseTime(text string, now time.Time) (int64, bool) {
	if n, ok := node.ParseCount(text); ok {
		if len(text) == 10 {
			return n * 1000, true
		}
		return n, len(text) == 13
	}
	if strings.EqualFold(text, "now") {
		return endOfNow(now), true
	}
	if m := dayPattern.FindStringSubmatch(text); m != nil {
		return parseDay(m[1], m[2], m[3], now)
	}
	if m := agePattern.FindStringSubmatch(text); m != nil {
		age, err := settings.ParseMillis(m[1])
		return max(now.UnixMilli()-age, 0), err == nil
	}
	if ofDay, ok := parseTimeOfDay(text); ok {
		return max(now.UnixMilli()-withinDay(now.UnixMilli()-ofDay), 0), true
	}
	return parseDate(text)
}

// endOfNow is what the word now means, since a record of this very millisecond was written before it was said.
func endOfNow(now time.Time) int64 { return now.UnixMilli() + 1 }

// IsYetToCome reports whether a time from ParseTime lies in the future.
func IsYetToCome(millis int64, now time.Time) bool { return millis > endOfNow(now) }

// parseDay reads today or yesterday, which are the days of the zone. The time of day and the zone may be empty.
func parseDay(day, clock, zone string, now time.Time) (int64, bool) {
	const anyDate = "2000-01-01"
	midnight, ok := parseDate(anyDate + zone)
	clock = cmp.Or(clock, "00")
	if hour, _, _ := strings.Cut(clock, ":"); len(hour) == 1 {
		clock = "0" + clock
	}
	at, isClock := parseDate(anyDate + "T" + clock + zone)
	today := now.UnixMilli() - withinDay(now.UnixMilli()-midnight)
	if strings.EqualFold(day, "yesterday") {
		today -= dayMillis
	}
	return max(today+at-midnight, 0), ok && isClock
}

func parseDate(text string) (int64, bool) {
	m := datePattern.FindStringSubmatch(text)
	if m == nil {
		return 0, false
	}
	field := func(i int) string { return cmp.Or(m[i], "00") }
	at, err := time.Parse(time.RFC3339, m[1]+"T"+field(2)+":"+field(3)+":"+field(4)+cmp.Or(m[5], "+00")+":"+field(6))
	// Round up, since a record in the millisecond before a finer time is not at or after it.
	return max(at.Add(time.Millisecond-1).UnixMilli(), 0), err == nil
}
