package tree

import (
	"context"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

var noon = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)

func TestParseTime(t *testing.T) {
	for text, before := range map[string]time.Duration{
		"2026-12-25":                  12 * time.Hour,
		"2026-12-25T10":               2 * time.Hour,
		"2026-12-25 10:30":            90 * time.Minute,
		"2026-12-25t11:59:59z":        time.Second,
		"2026-12-25T11:59:59.25":      750 * time.Millisecond,
		"2026-12-25T11:59:59,9981Z":   time.Millisecond,
		"2026-12-25T17:30+05:30":      0,
		"2026-12-25 04:00:00 -0800":   0,
		"2026-12-25T13+01":            0,
		"1798200000":                  0,
		"1798199999999":               time.Millisecond,
		"12:00":                       0,
		"9:30":                        150 * time.Minute,
		"12:00:01":                    24*time.Hour - time.Second,
		"01:00+14:00":                 time.Hour,
		"23:00-13":                    0,
		"-15m":                        15 * time.Minute,
		"2h30m":                       150 * time.Minute,
		"1.5h":                        90 * time.Minute,
		"7d":                          7 * 24 * time.Hour,
		"1960-01-01":                  noon.Sub(time.Unix(0, 0)),
		"2026-12-25T12:00:00.000000Z": 0,
	} {
		got, ok := parseTime(text, noon)
		assert.True(t, ok, text)
		assert.Equal(t, noon.Add(-before).UnixMilli(), got, text)
	}
	for _, text := range []string{
		"", "15", "-15", "+15m", "15x", "m", "179820000", "17982000000", "2026", "2026-13-01", "2026-02-30", "2026-12-25T",
		"2026-12-25T25", "2026-12-25T10:3", "12/25/2026", "24:00", "10:60", "10:3", "010:30", "now", "99999999999999999999d",
	} {
		_, ok := parseTime(text, noon)
		assert.False(t, ok, text)
	}
}

func TestTheEndOfARangeGoesByItsStart(t *testing.T) {
	start := noon.Add(-72 * time.Hour).UnixMilli()
	for text, length := range map[string]time.Duration{
		"+5m": 5 * time.Minute, "+1h30m": 90 * time.Minute, "12:00": 0, "12:05": 5 * time.Minute, "00:10": 12*time.Hour + 10*time.Minute, "-1d": 48 * time.Hour,
	} {
		got, ok := parseEnd(text, start, noon)
		assert.True(t, ok, text)
		assert.Equal(t, start+length.Milliseconds(), got, text)
	}
	for _, stem := range []string{"..+5m", "+5m", "+5m..", "1h..+5", "1h..+-5m", "1h..+"} {
		_, err := parseTimes(stem, noon)
		assert.NotEmpty(t, fault.RemedyOf(err), stem)
	}
}

func TestARangeWithADashIsRefusedWithItsSpelling(t *testing.T) {
	for stem, spelling := range map[string]string{
		"09:00-10:00": "09:00..10:00", "9:00-9:30": "9:00..9:30", "09:00:30-10:00": "09:00:30..10:00", "09:00:00-10:00:00": "09:00:00..10:00:00",
		"09:00-10": "09:00..10", "2026-12-01-05": "2026-12-01..05", "2026-12-01-2026-12-05": "2026-12-01..2026-12-05",
		"2026-12-25 09:00-10:00": "2026-12-25 09:00..10:00",
	} {
		_, err := parseTimes(stem, noon)
		assert.Contains(t, fault.RemedyOf(err), spelling, stem)
	}
	for _, stem := range []string{"09:00-1000", "09:00+10:00", "2026-12-25T09:00-10:00", "2026-12-25 09:00:00-10:00", "09:00-08:00..10:00-08:00"} {
		_, err := parseTimes(stem, noon)
		assert.NoError(t, err, stem)
	}
}

func TestParseOffsetsRefuses(t *testing.T) {
	for _, stem := range []string{"", "-", "--1", "1--2", "+1", "1-2-3", "0x10", "1_0", " 1", "2-1", "1.5", "9223372036854775808"} {
		_, err := parseOffsets(stem)
		assert.ErrorIs(t, err, fault.NotFound, stem)
		assert.NotEmpty(t, fault.RemedyOf(err), stem)
	}
}

// FuzzViewNames wants any name to be absent, with a remedy, or a slice of the log with a true size.
func FuzzViewNames(f *testing.F) {
	for _, name := range []string{
		"1", "0-1.kv", "-2", "1-.jsonl", "2.raw", "9223372036854775807", "0-9223372036854775807", "-9223372036854775807",
		"-15m", "..2026-12-25", "2026-12-25 10:30..1h", "1798200000..", "..", "9999999999999", "0-.follow",
		"14:05..+5m", "1h..+99999999999d",
	} {
		f.Add(name)
	}
	tree := newTestTree(f)
	write(f, tree, "t/0/append", "a\nb\nc\n")
	f.Fuzz(func(t *testing.T, name string) {
		ctx := context.Background()
		for _, path := range []string{"t/0/offset", "t/0/time", "t/time", "t/offset"} {
			folder, err := tree.Walk(ctx, path)
			require.NoError(t, err)
			node, err := folder.(vfs.Folder).Lookup(ctx, name)
			var content vfs.Content
			if err == nil {
				content, err = node.(vfs.File).Load(ctx, nil)
			}
			if err != nil {
				require.ErrorIs(t, err, fault.NotFound)
				continue
			}
			stat, err := content.Stat(ctx)
			content.Close()
			require.NoError(t, err)
			if parsed := parseViewName(name); !parsed.follow && name != ".." {
				text := cat(t, tree, node.Path())
				require.EqualValues(t, len(text), stat.Size)
				require.Contains(t, cat(t, tree, "t/log"+strings.TrimSuffix(parsed.format.Suffix(), ".raw")), text)
			}
		}
	})
}

func FuzzKeyNames(f *testing.F) {
	for _, key := range []string{"plain", "a/b", ".", "..", "%2F", "100%", "\x00\n\x7f\u009b", "\xff\xfe", "é \ufffd", "a+b"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		name := keyName(key)
		require.True(t, utf8.ValidString(name))
		require.False(t, strings.HasPrefix(name, ".") || strings.Contains(name, "/") || strings.ContainsFunc(name, unicode.IsControl))
		back, err := parseKeyName(name)
		if len(name) > longestName {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		require.Equal(t, key, back)
	})
}
