package jsontext

import (
	"bytes"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestTheWordScanStopsWhereAByteScanDoes(t *testing.T) {
	for c := range 256 {
		for at := range 20 {
			text := bytes.Repeat([]byte("!"), 20)
			text[at] = byte(c)
			escaped, ascii := len(text), len(text)
			if needsEscape(byte(c)) {
				escaped = at
			}
			if needsEscape(byte(c)) || c >= utf8.RuneSelf {
				ascii = at
			}
			require.Equal(t, escaped, PlainPrefix(text, 0), "%#x at %d", c, at)
			require.Equal(t, ascii, PlainPrefix(text, HighBits), "%#x at %d", c, at)
		}
	}
}
