package tree

import (
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"topicfs/internal/base/fault"
)

// longestName is what programs expect a file's name to fit in.
const longestName = 255

// keyName percent-encodes whatever of a key cannot, or should not, stand in a file's name.
func keyName(key string) string {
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

// parseKeyName returns the key that a name stands for.
func parseKeyName(name string) (string, error) {
	if strings.HasPrefix(name, ".") {
		return "", fault.NotPermitted.Errorf("a dot file cannot be a key").
			Remedy("write a key's leading dot as %%2E; keep temporary files elsewhere")
	}
	key, err := url.PathUnescape(name)
	if err != nil {
		return "", fault.Invalid.Errorf("a %% in a key's name needs two hex digits after it").Remedy("write a literal %% as %%25")
	}
	if len(keyName(key)) > longestName {
		return "", fault.Invalid.Errorf("the key takes over %d bytes as a name: %w", longestName, syscall.ENAMETOOLONG).
			Remedy("write it to append.kv or append.jsonl")
	}
	return key, nil
}
