package format

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
)

func TestLongLines(t *testing.T) {
	for want, rec := range map[string]batch.Record{
		"2025-12-25T10:00:00.007Z\tweb\t3\t42\tann\tgrüß \"dich\" C:\\dir": {Timestamp: 1766656800007, Key: []byte("ann"), Value: []byte(`grüß "dich" C:\dir`)},
		"1970-01-01T00:00:00.000Z\tweb\t3\t42\t-\t":                        {Value: []byte{}},
		"-\tweb\t3\t42\ta\\tb\t-":                                          {Timestamp: batch.NoTimestamp, Key: []byte("a\tb")},
		`-	web	3	42	-	\r\n\x1b[2J\x00\x7f\xff\xc2\x9b\xe2\x80\xae`:         {Timestamp: batch.NoTimestamp, Value: []byte("\r\n\x1b[2J\x00\x7f\xff\u009b\u202e")},
	} {
		rec.Offset = 42
		assert.Equal(t, want+"\n", string(render(NewLong("web"))(nil, &rec, 3)))
	}
}

func TestNoRecordForgesALongLineOrDrivesATerminal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rec := enginetest.Record().Draw(t, "record")
		rec.Value = append(rec.Value, rapid.String().Draw(t, "text")...)
		line, _ := strings.CutSuffix(string(render(NewLong("t"))(nil, &rec, 0)), "\n")
		require.True(t, utf8.ValidString(line))
		require.Equal(t, 5, strings.Count(line, "\t"))
		require.False(t, strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) || r == '\u2028' }), line)
	})
}
