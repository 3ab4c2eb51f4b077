package settings

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"topicfs/internal/base/fault"
)

// property is one logical line of a properties file.
type property struct {
	line       int
	key, value string
}

// plausibleKey tells keys from stray text, which may be half of a secret and so is never repeated.
// Compiling it takes 400 KB, and few starts need it.
var plausibleKey = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z][\w-]{0,63}(\.[\w-]{1,63}){1,15}$`) })

// propertyFile holds a file's properties by key. Of several lines with one key, it has the last.
type propertyFile map[string]property

// parseProperties reads Java's format, and // comments too. The library knows no
// line numbers, so it is given one logical line at a time.
func parseProperties(file string, data []byte) (propertyFile, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return nil, fault.Invalid.Errorf("%s is binary, or UTF-16 without a byte order mark", file).Remedy("save it as UTF-8")
	}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), "\n")

	found := propertyFile{}
	for i := 0; i < len(lines); i++ {
		number, text := i+1, trimLine(lines[i])
		if isComment(text) {
			continue
		}
		key, value, _ := strings.Cut(text, "=")
		if key = strings.TrimSpace(key); isLiteral(key) {
			found[key] = property{number, key, strings.TrimSpace(value)}
			continue
		}
		var joined strings.Builder
		for continues(text) {
			joined.WriteString(text[:len(text)-1])
			text = ""
			if i+1 < len(lines) {
				i++
				text = trimLine(lines[i])
			}
		}
		key, value, ok := decodeProperty(joined.String() + text)
		if !ok {
			return nil, fault.Invalid.Errorf(`%s:%d: the line has no key, or a \u that four hexadecimal digits do not follow`,
				file, number).Remedy(`write key=value, with \\ for a backslash`)
		}
		if key != "" {
			found[key] = property{number, key, value}
		}
	}
	return found, nil
}

// trimLine also drops a byte order mark, which joining two files leaves in the middle.
func trimLine(line string) string { return strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")) }

func isComment(line string) bool {
	return line == "" || line[0] == '#' || line[0] == '!' || strings.HasPrefix(line, "//")
}

func continues(line string) bool { return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1 }

// decodeProperty drops the library's error, which may quote a secret.
func decodeProperty(line string) (key, value string, ok bool) {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	if !utf8.ValidString(line) {
		loader.Encoding = properties.ISO_8859_1 // what Java itself reads and writes
	}
	if strings.HasPrefix(line, "=") || strings.HasPrefix(line, ":") {
		return "", "", false
	}
	decoded, err := loader.LoadBytes([]byte(line))
	if err != nil {
		return "", "", false
	}
	for key, value := range decoded.Map() {
		return strings.TrimSpace(key), strings.TrimSpace(value), true
	}
	return "", "", true
}

// ParseLine splits one line written to a topic's config. A comment or a blank line is not ok.
func ParseLine(line string) (key, value string, ok bool, err error) {
	line = trimLine(line)
	if isComment(line) {
		return "", "", false, nil
	}
	end := strings.IndexAny(line, "=:")
	if end <= 0 {
		return "", "", false, fault.Invalid.Errorf("the line is not key=value").
			Remedy("write a line such as retention.ms=7d, or retention.ms= to inherit again")
	}
	key = strings.TrimSpace(line[:end])
	if value, err = plainValue(key, strings.TrimSpace(line[end+1:])); err != nil {
		return "", "", false, fmt.Errorf("%s: %w", key, err)
	}
	return key, value, true, nil
}

// Render lists settings one a line. Inherited ones are comments, so that writing
// the listing back changes nothing.
func Render(entries []Entry) []byte {
	escape := strings.NewReplacer("\n", `\n`, "\r", `\r`)
	var out []byte
	for _, entry := range entries {
		if !entry.Set {
			out = append(out, "# "...)
		}
		out = fmt.Appendf(out, "%s=%s\n", entry.Key, escape.Replace(entry.Value))
	}
	return out
}
