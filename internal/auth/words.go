package auth

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"topicfs/internal/base/fault"
)

// plainWord needs no quotes. All else is refused without them, so that a stray quote or comma cannot become part of a name.
var plainWord = regexp.MustCompile(`^[\pL\pM\pN._@:/=+~%-]+$`)

func quoteIfNeeded(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return strconv.Quote(name)
}

// word is a run of characters without a blank, or a string in double quotes.
type word struct {
	text   string
	quoted bool
	// starred says that a * follows, outside any quotes.
	starred bool
}

func (w word) is(keyword string) bool {
	return !w.quoted && !w.starred && strings.EqualFold(w.text, keyword)
}

var errQuotes = fault.Invalid.Errorf("a name's double quotes are not closed, or it has a stray backslash").
	Remedy(`within quotes, write \" for a quote and \\ for a backslash`)

// cutQuoted takes a line that starts with a double quote.
func cutQuoted(line string) (text, rest string, err error) {
	quoted, err := strconv.QuotedPrefix(line)
	if err == nil {
		text, err = strconv.Unquote(quoted)
	}
	if err != nil {
		return "", "", errQuotes
	}
	return text, line[len(quoted):], nil
}

// splitWords drops a comment, which starts with # after a blank.
func splitWords(line string) (words []word, err error) {
	for line = strings.TrimSpace(line); line != "" && line[0] != '#'; line = strings.TrimSpace(line) {
		w := word{quoted: line[0] == '"'}
		if w.quoted {
			if w.text, line, err = cutQuoted(line); err != nil {
				return nil, err
			}
			line, w.starred = strings.CutPrefix(line, Wildcard)
		} else {
			end := strings.IndexFunc(line+" ", unicode.IsSpace)
			w.text, w.starred = strings.CutSuffix(line[:end], Wildcard)
			line = line[end:]
		}
		words = append(words, w)
	}
	return words, nil
}

func (w word) checkName() error {
	if w.quoted || w.text == "" || plainWord.MatchString(w.text) {
		return nil
	}
	return fault.Invalid.Errorf("%.100q has a character that is unusual in a name", w.text).
		Remedy("if you mean it, put the name in double quotes; a * can only end a name")
}
