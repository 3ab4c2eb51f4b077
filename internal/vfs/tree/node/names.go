package node

import (
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"topicfs/internal/base/fault"
)

// MaxNameBytes is what programs expect a file's name to fit in.
const MaxNameBytes = 255

// EscapeName percent-encodes whatever of a key or a group's name cannot, or should not, stand in a file's name.
func EscapeName(key string) string {
	var name strings.Builder
	for at := 0; at < len(key); {
		r, size := utf8.DecodeRuneInString(key[at:])
		if r == '/' || r == '%' || r == '.' && at == 0 || unicode.IsControl(r) || r == utf8.RuneError && size == 1 {
			for _, b := range []byte(key[at : at+size]) {
				fmt.Fprintf(&name, "%%%02X", b)
			}
		} else {
			name.WriteString(key[at : at+size])
		}
		at += size
	}
	return name.String()
}

// UnescapeName returns the key that a name stands for, or an error of the given kind.
func UnescapeName(name string, kind fault.Kind) (string, error) {
	key, err := url.PathUnescape(name)
	if err != nil {
		return "", kind.Errorf("a %% in a key's name needs two hex digits after it").Remedy("write a literal %% as %%25")
	}
	return key, nil
}

// ParseRange reads FIRST-LAST, each in digits alone.
func ParseRange(text string) (first, last int64, ok bool) {
	left, right, _ := strings.Cut(text, "-")
	first, hasFirst := ParseCount(left)
	last, hasLast := ParseCount(right)
	return first, last, hasFirst && hasLast
}

// IsProbe reports whether a name is one that shells, editors and file managers look for by
// themselves: a dot file, a backup, a lock, or a sign of a Git repository.
func IsProbe(name string) bool {
	endsIn := func(suffix string) bool { return strings.HasSuffix(name, suffix) }
	return strings.HasPrefix(name, ".") && !strings.HasPrefix(name, "..") || name == "HEAD" ||
		slices.ContainsFunc([]string{"~", "#", ",v", ".swp", ".swx", ".bak", ".tmp", ".lock"}, endsIn)
}

// ParseCount reads digits alone. It caps the number, so that one more than it is still not taken for "no end".
func ParseCount(digits string) (int64, bool) {
	n, err := strconv.ParseUint(digits, 10, 63)
	return min(int64(n), math.MaxInt64-2), err == nil
}

var exponent = regexp.MustCompile(`^[\d.,]+[Ee]\+?\d+$`)

// ParseDigits is ParseCount with an error that says what is wrong.
func ParseDigits(what, text string) (int64, error) {
	n, ok := ParseCount(text)
	switch {
	case ok:
		return n, nil
	case exponent.MatchString(text):
		return 0, fault.Invalid.Errorf("the %s %.40q has an exponent, so a spreadsheet may have rounded it", what, text).
			Remedy("write all its digits; in a spreadsheet, import the column as text")
	}
	return 0, fault.Invalid.Errorf("the %s %.40q is not a whole number from 0 up", what, text).
		Remedy("write digits alone, without thousands separators or a decimal point")
}
