package viewfile

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"topicfs/internal/base/fault"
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
		"now":                         -time.Millisecond,
		"today":                       12 * time.Hour,
		"Yesterday":                   36 * time.Hour,
		"yesterday 9:30":              26*time.Hour + 30*time.Minute,
		"todayT14":                    -2 * time.Hour,
		"today+14":                    2 * time.Hour,
		"today 04:00 -0800":           0,
		"yesterday 23:00-13":          24 * time.Hour,
		"7d":                          7 * 24 * time.Hour,
		"1960-01-01":                  noon.Sub(time.Unix(0, 0)),
		"2026-12-25T12:00:00.000000Z": 0,
	} {
		got, ok := ParseTime(text, noon)
		assert.True(t, ok, text)
		assert.Equal(t, noon.Add(-before).UnixMilli(), got, text)
	}
	for _, text := range []string{
		"", "15", "-15", "+15m", "15x", "m", "179820000", "17982000000", "2026", "2026-13-01", "2026-02-30", "2026-12-25T",
		"2026-12-25T25", "2026-12-25T10:3", "12/25/2026", "24:00", "10:60", "10:3", "010:30", "now+1", "tomorrow", "today 24:00",
		"today 9:3", "todayT", "99999999999999999999d",
	} {
		_, ok := ParseTime(text, noon)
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
