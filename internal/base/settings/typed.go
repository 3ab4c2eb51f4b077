package settings

import (
	"regexp"
	"strings"

	"topicfs/internal/base/fault"
)

var (
	trailingComment = regexp.MustCompile(`^(.+?)\s*(#|//).*$`)
	// quoted leaves out empty quotes, since an empty value takes a topic's setting away.
	quoted = regexp.MustCompile(`^\s*(?:"([^"]+)"|'([^']+)'|“([^”]+)”)\s*$`)
	// laterKey finds what may be another setting in a value.
	laterKey = regexp.MustCompile(`[,;\s]([a-z][\w.]*)\s*=`)
)

func withoutComment(value string) string { return trailingComment.ReplaceAllString(value, "$1") }

// plainValue takes off what people put around a value: quotes as in a shell script, and a comment.
// Where those could be part of the value, it leaves them.
func plainValue(key, value string) (string, error) {
	if !isClientKey(key) || strings.HasSuffix(key, ".ms") || strings.HasSuffix(key, ".bytes") || strings.HasSuffix(key, "acks") {
		value = withoutComment(strings.TrimSpace(value))
	}
	// A shell command, like a password, may really be in quotes.
	if parts := quoted.FindStringSubmatch(value); parts != nil && !isCredential(key) && key != "sasl.oauthbearer.token.command" {
		value = strings.TrimSpace(strings.Join(parts[1:], ""))
	}
	if isSecret(key) { // it may hold anything, and is never shown
		return value, nil
	}
	// Taken for part of the value, the later setting would be lost, or shown in an error although it is a secret.
	for _, later := range laterKey.FindAllStringSubmatch(value, -1) {
		if isMountKey(later[1]) {
			return "", fault.Invalid.Errorf("%s follows in its value", later[1]).Remedy("give each setting a line, or an -X, of its own")
		}
	}
	return value, nil
}

func isCredential(key string) bool {
	return isLiteral(key) || strings.HasSuffix(key, ".password") || strings.HasSuffix(key, ".secret")
}
