package format

import (
	"encoding/binary"
	"math/bits"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format/internal/jsontext"
)

// maxNesting is how deep a key or value that is itself JSON may nest.
const maxNesting = 1000

// jsonScanner reads the JSON of one line. Unlike encoding/json it keeps bytes that
// are not UTF-8. The first failure sticks and moves it to the end of the line, so
// callers check err only once.
type jsonScanner struct {
	line    []byte
	at      int
	scratch []byte // strings that had to be decoded
	err     error
}

func (s *jsonScanner) reset(line []byte) {
	s.line, s.at, s.scratch, s.err = line, 0, s.scratch[:0], nil
}

func (s *jsonScanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.at = len(s.line)
}

// expected fails, and says where and what should be there but not what is.
func (s *jsonScanner) expected(what string) {
	switch {
	case s.err != nil:
	case s.at >= len(s.line):
		s.fail(fault.Invalid.Errorf("the JSON ends before its object does: the line is torn, or breaks where no printer would").
			Remedy("write one whole object on each line, as jq -c does"))
	default:
		s.fail(fault.Invalid.Errorf("bad JSON at byte %d: expected %s", s.at+1, what))
	}
}

// peek passes over white space and returns the next byte, or 0 at the end.
func (s *jsonScanner) peek() byte {
	for ; s.at < len(s.line); s.at++ {
		if c := s.line[s.at]; c > ' ' || (c != ' ' && c != '\t' && c != '\r' && c != '\n') {
			return c
		}
	}
	return 0
}

func (s *jsonScanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *jsonScanner) takeWord(word string) bool {
	if s.peek() != word[0] || len(s.line)-s.at < len(word) || string(s.line[s.at:s.at+len(word)]) != word {
		return false
	}
	s.at += len(word)
	return true
}

// more reports whether the open list or object, which closer ends, has an item i.
func (s *jsonScanner) more(i int, closer byte) bool {
	if i > 0 && s.take(',') {
		if s.peek() == closer {
			s.fail(fault.Invalid.Errorf("bad JSON at byte %d: a trailing comma comes before it", s.at+1))
		}
		return s.err == nil
	}
	if s.take(closer) {
		return false
	}
	if i > 0 {
		s.expected("a comma or " + string(closer))
	}
	return s.err == nil
}

// openLine reads the brace that starts a line's object.
func (s *jsonScanner) openLine() {
	switch {
	case s.take('{'):
	case s.peek() == '[':
		s.fail(fault.Invalid.Errorf("the line holds a JSON list, not an object").
			Remedy("write one object on each line, as jq -c '.[]' does"))
	case s.peek() == '#' || s.peek() == '/' || s.peek() == '`':
		s.fail(fault.Invalid.Errorf("the line is a comment or a code fence, which JSON does not have").Remedy("take it out"))
	default:
		s.fail(fault.Invalid.Errorf("the line is not a JSON object").
			Remedy(`write one object on each line, as jq -c does, such as {"value":"text"}`))
	}
}

// closeLine checks that nothing follows the object, and returns the first failure.
func (s *jsonScanner) closeLine() error {
	end := s.at
	s.peek() // which passes over white space
	switch {
	case s.at == len(s.line):
	case s.line[end] == '\r':
		s.fail(ErrBareCR())
	default:
		s.fail(fault.Invalid.Errorf("more follows the JSON object, at byte %d", s.at+1).
			Remedy("write one object on each line, as jq -c does"))
	}
	return s.err
}

// name reads a field's name and its colon.
func (s *jsonScanner) name() []byte {
	name := s.text()
	if !s.take(':') {
		s.expected("a colon")
	}
	return name
}

// text reads a string and returns its bytes, which are not nil even if empty.
func (s *jsonScanner) text() []byte {
	if !s.take('"') {
		s.expected("a string in double quotes")
		return nil
	}
	start := s.at
	s.at += jsontext.PlainPrefix(s.line[start:], 0)
	if s.at < len(s.line) && s.line[s.at] == '"' {
		s.at++
		return s.line[start : s.at-1]
	}
	first := len(s.scratch)
	s.scratch = append(s.scratch, s.line[start:s.at]...)
	for {
		s.copyPlain()
		switch {
		case s.takeAny(`"`):
			return s.scratch[first:]
		case s.at < len(s.line) && s.line[s.at] == '\\':
			s.unescape()
		default:
			s.expected("control characters to be escaped")
			return nil
		}
	}
}

// copyPlain decodes a string into scratch, up to the first escape other than \". It is the
// fast path for a value that is itself JSON, which seldom has any other.
func (s *jsonScanner) copyPlain() {
	out, rest := s.scratch, s.line[s.at:]
	for len(rest) > 8 {
		word := binary.LittleEndian.Uint64(rest)
		plain := bits.TrailingZeros64(jsontext.FirstToEscape(word)) / 8
		out, rest = binary.LittleEndian.AppendUint64(out, word)[:len(out)+plain], rest[plain:]
		if plain < 8 {
			if rest[0] != '\\' || rest[1] != '"' {
				break
			}
			out, rest = append(out, '"'), rest[2:]
		}
	}
	plain := jsontext.PlainPrefix(rest, 0)
	s.scratch, s.at = append(out, rest[:plain]...), len(s.line)-len(rest)+plain
}

const (
	escapeLetters = `"\/bfnrt`
	escapedBytes  = "\"\\/\b\f\n\r\t"
)

// escape reads one escape, and returns its byte or its UTF-16 code unit.
func (s *jsonScanner) escape() rune {
	s.at++
	rest := s.line[s.at:]
	if len(rest) > 0 {
		if i := strings.IndexByte(escapeLetters, rest[0]); i >= 0 {
			s.at++
			return rune(escapedBytes[i])
		}
	}
	if len(rest) >= len("u0000") && rest[0] == 'u' {
		if unit, err := strconv.ParseUint(string(rest[1:5]), 16, 16); err == nil {
			s.at += len("u0000")
			return rune(unit)
		}
	}
	s.expected("one of JSON's escapes after the backslash")
	return 0
}

func (s *jsonScanner) unescape() {
	start := s.at
	r := s.escape()
	if utf16.IsSurrogate(r) {
		var low rune
		if s.at < len(s.line) && s.line[s.at] == '\\' {
			low = s.escape()
		}
		if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
			s.fail(fault.Invalid.Errorf("the escape at byte %d is half of a surrogate pair, which stands for no character", start+1).
				Remedy("give bytes that are not text in key_base64 or value_base64"))
		}
	}
	s.scratch = utf8.AppendRune(s.scratch, r)
}

// typed checks any JSON value and returns it as it was typed.
func (s *jsonScanner) typed() []byte {
	s.peek()
	start := s.at
	s.skip(0)
	return s.line[start:s.at]
}

func (s *jsonScanner) skip(depth int) {
	switch c := s.peek(); {
	case c == '"':
		s.skipText()
	case !isDigit(c) && (s.takeWord("NaN") || s.takeWord("Infinity") || s.takeWord("-Infinity")):
		s.fail(fault.Invalid.Errorf("JSON has no NaN or Infinity, at byte %d", s.at).Remedy("write null or a string"))
	case c == '-' || isDigit(c):
		s.skipNumber()
	case c != '{' && c != '[':
		if !s.takeWord("null") && !s.takeWord("true") && !s.takeWord("false") {
			s.expected("a value")
		}
	case depth == maxNesting:
		s.fail(fault.Invalid.Errorf("the JSON nests more than %d deep", maxNesting).Remedy("give the value as a string"))
	case s.take('['):
		for i := 0; s.more(i, ']'); i++ {
			s.skip(depth + 1)
		}
	case s.take('{'):
		for i := 0; s.more(i, '}'); i++ {
			s.skipText()
			if !s.take(':') {
				s.expected("a colon")
			}
			s.skip(depth + 1)
		}
	}
}

// skipText checks a string that is stored as typed, so its escapes need no meaning.
func (s *jsonScanner) skipText() {
	if !s.take('"') {
		s.expected("a string in double quotes")
	}
	for s.err == nil {
		s.at += jsontext.PlainPrefix(s.line[s.at:], 0)
		switch {
		case s.takeAny(`"`):
			return
		case s.at < len(s.line) && s.line[s.at] == '\\':
			s.escape()
		default:
			s.expected("control characters to be escaped")
		}
	}
}

func (s *jsonScanner) skipNumber() {
	s.takeAny("-")
	if !s.takeAny("0") {
		s.skipDigits()
	}
	if s.takeAny(".") {
		s.skipDigits()
	}
	if s.takeAny("eE") {
		s.takeAny("+-")
		s.skipDigits()
	}
}

// takeAny takes the very next byte if it is the first or the last of choices.
func (s *jsonScanner) takeAny(choices string) bool {
	if s.at == len(s.line) || (s.line[s.at] != choices[0] && s.line[s.at] != choices[len(choices)-1]) {
		return false
	}
	s.at++
	return true
}

func (s *jsonScanner) skipDigits() {
	at := s.at
	for at < len(s.line) && isDigit(s.line[at]) {
		at++
	}
	if at == s.at {
		s.expected("a digit")
		return
	}
	s.at = at
}

func isDigit(c byte) bool { return c-'0' <= 9 }

// integer reads the whole number that a field must hold.
func (s *jsonScanner) integer(field string) int64 {
	const alwaysFits, exactFloat = 18, 1 << 53
	s.peek()
	var plain int64
	at := s.at
	for ; at < len(s.line) && isDigit(s.line[at]); at++ {
		plain = plain*10 + int64(s.line[at]-'0')
	}
	width := at - s.at
	if at < len(s.line) && s.line[at] == ',' && (width == 1 || width > 1 && width <= alwaysFits && s.line[s.at] != '0') {
		s.at = at
		return plain
	}
	typed := s.typed()
	if v, err := strconv.ParseInt(string(typed), 10, 64); err == nil {
		return v
	}
	// Some programs print every number as a float.
	if f, err := strconv.ParseFloat(string(typed), 64); err == nil && f > -exactFloat && f < exactFloat && f == float64(int64(f)) {
		return int64(f)
	}
	s.fail(fault.Invalid.Errorf("%s is not a whole number", field))
	return 0
}

func ErrBareCR() error {
	return fault.Invalid.Errorf("the lines end in a CR alone, and only LF and CRLF are read").Remedy(`pipe the text through tr '\r' '\n'`)
}
