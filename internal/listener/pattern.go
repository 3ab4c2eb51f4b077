package listener

import (
	"regexp"
	"regexp/syntax"

	"github.com/twmb/franz-go/pkg/kerr"
)

// compilePattern returns what matches whole names. Go's syntax is that of RE2, which Kafka uses too.
func compilePattern(pattern string) (*regexp.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, errInvalid(kerr.InvalidRegularExpression, "the pattern has over %d bytes", maxPatternBytes)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl) // by itself, or it could close the bracket around it
	if err == nil && expandedSize(parsed) > maxPatternSize {
		return nil, errInvalid(kerr.InvalidRegularExpression, "the pattern would have over %d parts with its repetitions written out", maxPatternSize)
	}
	var matcher *regexp.Regexp
	if err == nil {
		matcher, err = regexp.Compile("^(?:" + pattern + ")$")
	}
	if err != nil {
		return nil, errInvalid(kerr.InvalidRegularExpression, "the pattern cannot be used: %v", err)
	}
	return matcher, nil
}

// expandedSize is about the instructions of a compiled pattern. Go would let a short one have millions.
func expandedSize(parsed *syntax.Regexp) int {
	size := 1
	if parsed.Op == syntax.OpLiteral {
		size = len(parsed.Rune)
	}
	for _, sub := range parsed.Sub {
		size += expandedSize(sub)
	}
	return size * max(parsed.Min, parsed.Max, 1)
}
