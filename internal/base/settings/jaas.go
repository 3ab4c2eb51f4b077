package settings

import (
	"regexp"
	"strings"

	"topicfs/internal/base/fault"
)

// JAAS is the one entry of sasl.jaas.config.
type JAAS struct {
	Module  string // without its package
	Options Keys
}

// jaasGap is white space and Java's comments.
const jaasGap = `(?:\s|/\*.*?\*/|//[^\n]*)*`

var (
	jaasEntry  = regexp.MustCompile(`(?is)^` + jaasGap + `([\w.$]+)\s+(?:required|requisite|sufficient|optional)\b(.*)$`)
	jaasOption = regexp.MustCompile(`(?s)^` + jaasGap + `([\w.$-]+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s;"']+)`)
	jaasEnd    = regexp.MustCompile(`(?s)^` + jaasGap + `;?` + jaasGap + `$`)
	jaasEscape = regexp.MustCompile(`(?s)\\.`)
)

// ParseJAAS takes an empty text for an entry without options.
func ParseJAAS(text string) (JAAS, error) {
	login := JAAS{Options: Keys{}}
	if text == "" {
		return login, nil
	}
	malformed := fault.Invalid.Errorf("sasl.jaas.config is malformed").
		Remedy(`write it as: org.apache.kafka.common.security.scram.ScramLoginModule required username="USER" password="PASSWORD";`)
	entry := jaasEntry.FindStringSubmatch(text)
	if entry == nil {
		return login, malformed
	}
	login.Module = ClassName(entry[1])
	rest := entry[2]
	for !jaasEnd.MatchString(rest) {
		option := jaasOption.FindStringSubmatch(rest)
		if option == nil {
			return login, malformed
		}
		login.Options[option[1]], rest = unquoteJAAS(option[2]), rest[len(option[0]):]
	}
	return login, nil
}

// ClassName strips a Java class of its package.
func ClassName(qualified string) string { return qualified[strings.LastIndexByte(qualified, '.')+1:] }

func unquoteJAAS(value string) string {
	if value[0] != '"' && value[0] != '\'' {
		return value
	}
	return jaasEscape.ReplaceAllStringFunc(value[1:len(value)-1], func(escape string) string {
		if i := strings.Index("abfnrtv", escape[1:]); i >= 0 {
			return "\a\b\f\n\r\t\v"[i : i+1]
		}
		return escape[1:]
	})
}
