package settings

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
)

func TestNormalize(t *testing.T) {
	for line, want := range map[string]string{
		"retention.ms=7d":                                "604800000",
		"retention.ms=2h30m":                             "9000000",
		"retention.ms=1.5 hours":                         "5400000",
		"retention.ms=010":                               "10",
		"retention.ms=010s":                              "10000",
		"retention.ms=-1":                                "-1",
		"segment.bytes=64MiB":                            "67108864",
		"segment.bytes=64M":                              "67108864",
		"segment.bytes=64MB":                             "64000000",
		"segment.bytes=2147483647":                       "2147483647",
		"cleanup.policy=delete, compact":                 "delete,compact",
		"cleanup.policy=":                                "[]",
		"cleanup.policy=[ ]":                             "[]",
		"cleanup.policy=[Compact,compact]":               "compact",
		"leader.replication.throttled.replicas=0:1, 1:2": "0:1,1:2",
		"leader.replication.throttled.replicas=":         "[]",
		"message.format.version=0.10.2-IV0":              "0.10.2-IV0",
		"message.format.version=2.8":                     "2.8",
		"compression.type=none":                          "uncompressed",
		"message.timestamp.type=logappendtime":           "LogAppendTime",
		"min.cleanable.dirty.ratio=.10":                  "0.1",
		"partitioner=consistent_random":                  "crc32",
	} {
		key, value, _ := strings.Cut(line, "=")
		got, err := Normalize(key, value)
		assert.NoError(t, err, line)
		assert.Equal(t, want, got, line)
	}
}

func TestNormalizeRefuses(t *testing.T) {
	for line, want := range map[string]string{
		"cleanup.policy=compcat":        `cleanup.policy: "compcat" is not one of delete, compact`,
		"retention.ms=-2":               "below the minimum",
		"retention.ms=-7d":              "not a length of time",
		"retention.ms=1M":               "not a length of time",
		"retention.ms=1.000":            "not a length of time",
		"retention.ms=1.000s":           "not a length of time",
		"retention.ms=1,000":            "not a length of time",
		"retention.ms=7GiB":             "not a length of time",
		"retention.ms=2h30":             "not a length of time",
		"retention.ms=99999999999999w":  "fits 64 bits",
		"retention.bytes=7d":            "not a size",
		"flush.messages=0":              "below the minimum",
		"min.cleanable.dirty.ratio=NaN": "from 0 to 1",
		"min.cleanable.dirty.ratio=0,5": "from 0 to 1",
		"message.format.version=new":    "not a version",
		"retention=1":                   "did you mean retention.ms?",
		"partition=2":                   "did you mean partitions?",
		"log.retention.hours=1":         "did you mean retention.ms?",
		"log.cleaner.enable=true":       "of the whole mount",
	} {
		key, value, _ := strings.Cut(line, "=")
		_, err := Normalize(key, value)
		assert.ErrorIs(t, err, fault.Invalid, line)
		assert.ErrorContains(t, err, want, line)
	}
}

func TestParseLine(t *testing.T) {
	for line, want := range map[string][]string{
		"retention.ms=7d":            {"retention.ms", "7d"},
		" retention.ms = 7d # why\r": {"retention.ms", "7d"},
		"retention.ms=":              {"retention.ms", ""},
		"retention.ms=#7d":           {"retention.ms", "#7d"},
		"# retention.ms=7d":          nil,
		"// why":                     nil,
		" ":                          nil,
	} {
		key, value, ok, err := ParseLine(line)
		require.NoError(t, err)
		if assert.Equal(t, want != nil, ok, line) && ok {
			assert.Equal(t, want, []string{key, value})
		}
	}
	for _, line := range []string{"retention.ms", "=7d"} {
		_, _, _, err := ParseLine(line)
		assert.ErrorIs(t, err, fault.Invalid, line)
	}
}

func TestATopicsListingCommentsOutWhatIsInherited(t *testing.T) {
	m, _ := mustLoad(t, nil, "log.roll.hours=1")
	listing := string(Render(m.TopicEntries(map[string]string{"retention.ms": "5"})))
	assert.Contains(t, listing, "\n# retention.bytes=-1\nretention.ms=5\n")
	assert.Contains(t, listing, "\n# segment.ms=3600000\n")
}

func TestTheOldLimitOnTimestampsHoldsWhereNoNewOneIsSet(t *testing.T) {
	m, _ := mustLoad(t, nil)
	assert.NotContains(t, string(Render(m.TopicEntries(nil))), "difference")
	own := map[string]string{"message.timestamp.difference.max.ms": "5", "message.timestamp.after.max.ms": "7"}
	topic, err := m.Topic(own)
	require.NoError(t, err)
	assert.Equal(t, [2]int64{5, 7}, [2]int64{topic.TimestampBeforeMaxMs, topic.TimestampAfterMaxMs})
	assert.Contains(t, string(Render(m.TopicEntries(own))), "\n# message.timestamp.before.max.ms=5\nmessage.timestamp.difference.max.ms=5\n")
}

func TestEverySettingIsDocumentedAndItsDefaultValid(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/settings.md")
	require.NoError(t, err)
	for _, s := range allSettings {
		value, err := s.kind(s.fallback)
		assert.Equal(t, s.fallback == retired, err != nil, s.key)
		assert.Equal(t, s.fallback, value, s.key)
		for _, other := range append(also(s.key), s.synonyms...) {
			assert.True(t, strings.Contains(string(manual), "`"+other.key+"`"), other.key)
		}
	}
}
