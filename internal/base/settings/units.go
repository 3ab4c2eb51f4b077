package settings

import (
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"topicfs/internal/base/fault"
)

// Lengths of time, in milliseconds.
const (
	second = 1000
	minute = 60 * second
	hour   = 60 * minute
	day    = 24 * hour
	week   = 7 * day
)

// term is a number with a unit, such as "7d" or "1.5 GiB". A fraction of exactly
// three digits is left out, because in many countries "1.000" is a thousand.
var term = regexp.MustCompile(`^(\d+(?:\.(?:\d{1,2}|\d{4,12}))?)\s*([A-Za-z]+)\s*`)

// ParseMillis reads a length of time: milliseconds, or with units as in "7d" and "2h30m".
func ParseMillis(s string) (int64, error) { return parseTime(s, 1) }

// parseTime counts a bare number in units of so many milliseconds.
func parseTime(s string, bare int64) (int64, error) {
	millis, ok := parseQuantity(s, bare, timeUnit)
	if !ok {
		return 0, fault.Invalid.Errorf("%s is not a length of time that fits 64 bits", quote(s)).
			Remedy("write a whole number without separators, or use the units ms, s, m, h, d and w, as in 7d or 2h30m")
	}
	return millis, nil
}

// ParseBytes reads a size: bytes, or with a unit. As in GNU's tools, KB is 1000
// bytes, while K and KiB are 1024.
func ParseBytes(s string) (int64, error) {
	size, ok := parseQuantity(s, 1, sizeUnit)
	if !ok {
		return 0, fault.Invalid.Errorf("%s is not a size that fits 64 bits", quote(s)).
			Remedy("write a whole number without separators, or use a unit, as in 64MiB or 10GB")
	}
	return size, nil
}

func parseQuantity(s string, bare int64, unit func(string) int64) (int64, bool) {
	s = strings.TrimSpace(s)
	sum := new(big.Rat)
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		sum.Mul(big.NewRat(n, 1), big.NewRat(bare, 1))
	} else {
		for more := true; more; more = s != "" {
			match := term.FindStringSubmatch(s)
			if match == nil || unit(match[2]) == 0 {
				return 0, false
			}
			amount, ok := new(big.Rat).SetString(match[1])
			if !ok {
				return 0, false
			}
			sum.Add(sum, amount.Mul(amount, big.NewRat(unit(match[2]), 1)))
			s = s[len(match[0]):]
		}
	}
	whole := new(big.Int).Quo(sum.Num(), sum.Denom())
	return whole.Int64(), whole.IsInt64()
}

// timeUnit returns a unit's milliseconds, or 0 if it is none.
func timeUnit(name string) int64 {
	if name == "M" { // a month to some, and a minute to others
		return 0
	}
	switch strings.ToLower(name) {
	case "ms":
		return 1
	case "s", "sec", "second", "seconds":
		return second
	case "m", "min", "minute", "minutes":
		return minute
	case "h", "hour", "hours":
		return hour
	case "d", "day", "days":
		return day
	case "w", "week", "weeks":
		return week
	}
	return 0
}

// sizeUnit returns a unit's bytes, or 0 if it is none.
func sizeUnit(name string) int64 {
	name = strings.ToLower(name)
	if name == "b" {
		return 1
	}
	var base int64
	switch name[1:] {
	case "", "i", "ib":
		base = 1024
	case "b":
		base = 1000
	}
	power := strings.IndexByte("kmgtp", name[0]) + 1
	if power == 0 {
		return 0
	}
	size := int64(1)
	for range power {
		size *= base
	}
	return size
}

// quote shows what the user typed, cut short so that a stray file cannot flood a log.
func quote(s string) string {
	const longest = 60
	if len(s) > longest {
		s = s[:longest] + "..."
	}
	return strconv.Quote(s)
}
