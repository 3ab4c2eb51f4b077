package keydir

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"topicfs/internal/vfs/tree/node"
)

func FuzzKeyNames(f *testing.F) {
	for _, key := range []string{"plain", "a/b", ".", "..", "%2F", "100%", "\x00\n\x7f\u009b", "\xff\xfe", "é \ufffd", "a+b"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		name := node.EscapeName(key)
		require.True(t, utf8.ValidString(name))
		require.False(t, strings.HasPrefix(name, ".") || strings.Contains(name, "/") || strings.ContainsFunc(name, unicode.IsControl))
		back, err := parseKeyName(name)
		if len(name) > node.MaxNameBytes {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		require.Equal(t, key, back)
	})
}
