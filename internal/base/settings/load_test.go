package settings

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"topicfs/internal/base/fault"
)

const brokerFile = "testdata/server.properties"

func file(t *testing.T, text string) []string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "my.properties")
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	return []string{name}
}

func load(paths, overrides []string) (*Mount, []string, error) {
	files, err := ReadFiles(paths...)
	if err != nil {
		return nil, nil, err
	}
	return Parse(files, overrides)
}

func mustLoad(t *testing.T, files []string, overrides ...string) (*Mount, *Topic) {
	t.Helper()
	m, _, err := load(files, overrides)
	require.NoError(t, err)
	topic, err := m.Topic(nil)
	require.NoError(t, err)
	return m, topic
}

func TestDefaultsAreKafkasButKeepRecords(t *testing.T) {
	m, topic := mustLoad(t, nil)
	assert.Equal(t, &Topic{
		LocalRetentionMs: -2, LocalRetentionBytes: -2,
		Delete: true, SegmentBytes: 1 << 30, SegmentMs: 7 * day, SegmentIndexBytes: 10 << 20, IndexIntervalBytes: 4096,
		RetentionMs: -1, RetentionBytes: -1, FileDeleteDelayMs: minute,
		DeleteRetentionMs: day, MinCleanableDirtyRatio: 0.5, MaxCompactionLagMs: math.MaxInt64,
		FlushMessages: math.MaxInt64, FlushMs: math.MaxInt64, MaxMessageBytes: 1<<20 + 12, MaxDecompressedBytes: math.MaxInt32 - 8, Compression: "producer",
		TimestampBeforeMaxMs: math.MaxInt64, TimestampAfterMaxMs: hour, Partitioner: "murmur2",
	}, topic)
	assert.Equal(t, &Mount{
		NumPartitions: 1, ReplicationFactor: 1, DeleteTopicEnable: true, CleanerEnable: true, ReadCommitted: true,
		RetentionCheckIntervalMs: 5 * minute, CleanerBackoffMs: 15 * second, DedupeBufferBytes: 128 << 20,
		ArchiveIntervalMs: second, ArchiveTimeoutMs: 30 * second, ArchiveHistoryMs: 7 * day,
		GroupMinSessionTimeoutMs: 6 * second, GroupConsumerHeartbeatIntervalMs: 1000, GroupConsumerSessionTimeoutMs: 45000,
		GroupMaxSessionTimeoutMs: 30 * minute,
		AutoCreateTopics:         true, PackEnable: true, TransactionMaxTimeoutMs: 15 * minute, TransactionalIDExpirationMs: 7 * day,
		ProducerIDExpirationMs: day,
		Client:                 map[string]string{}, given: values{},
	}, m)
}

func TestABrokersFileLoadsWithOneWarning(t *testing.T) {
	files, err := ReadFiles(brokerFile)
	require.NoError(t, err)
	m, warnings, err := ParseForFolder(files, nil)
	require.NoError(t, err)
	assert.Equal(t, []string{brokerFile + ": ignored, since they do not apply: process.roles, node.id, controller.quorum.voters, " +
		"listeners, log.dirs, ssl.keystore.location, ssl.keystore.password, listener.name.sasl_ssl.plain.sasl.jaas.config, log.cleaner.threads",
	}, warnings)
	assert.Equal(t, 6, m.NumPartitions)
	assert.True(t, m.NumPartitionsSet && m.ReplicationFactorSet)
	assert.False(t, m.DeleteTopicEnable)
	topic, err := m.Topic(nil)
	require.NoError(t, err)
	assert.EqualValues(t, 72*hour, topic.RetentionMs)
	assert.EqualValues(t, 512<<20, topic.SegmentBytes)
	assert.Equal(t, 0.25, topic.MinCleanableDirtyRatio)
	assert.True(t, topic.Compact && topic.Delete)
	assert.NotContains(t, string(Render(m.Entries())), "hunter2")
}

func TestAFileAsPeopleSaveItEqualsACleanOne(t *testing.T) {
	data, err := os.ReadFile(brokerFile)
	require.NoError(t, err)
	clean := string(data)
	want, _ := mustLoad(t, []string{brokerFile})
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"CRLF":                 strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                   strings.ReplaceAll(clean, "\n", "\r"),
		"BOM before a key":     "\ufeffnum.partitions=6\n" + strings.Replace(clean, "num.partitions=6\n", "", 1),
		"BOM in the middle":    strings.Replace(clean, "num.partitions", "\ufeffnum.partitions", 1),
		"UTF-16":               utf16,
		"stray spaces":         strings.NewReplacer("\n", " \t\n  ", "=", " = ").Replace(clean),
		"no-break spaces":      strings.Replace(clean, "hours=72", "hours\u00a0=\u00a072\u00a0", 1),
		"colons":               strings.ReplaceAll(clean, "=", ": "),
		"no last newline":      strings.TrimSpace(clean),
		"other comments":       "# 保留时间\n// хранение\n! caf\xe9\n# C:\\kafka\\\n" + clean,
		"comments after":       strings.NewReplacer("=72", "=72 # three days", "=6\n", "=6// six\n", "=false", "=false # safe").Replace(clean),
		"an earlier bad value": "log.retention.hours=soon\n" + clean,
	} {
		got, _ := mustLoad(t, file(t, text))
		assert.Equal(t, want, got, name)
	}
}

func TestPrecedence(t *testing.T) {
	for _, c := range []struct {
		text      string
		overrides []string
		want      int64
	}{
		{"log.retention.ms=5\nlog.retention.minutes=6\nlog.retention.hours=7", nil, 5},
		{"log.retention.hours=7\nlog.retention.minutes=6", nil, 6 * minute},
		{"retention.ms=4\nlog.retention.ms=5", nil, 4},
		{"log.retention.hours=1\nlog.retention.hours=2", nil, 2 * hour},
		{"log.retention.hours=-1", nil, -1},
		{"log.retention.hours=2d", nil, 2 * day},
		{"log.retention.ms=5", []string{"log.retention.hours=1"}, hour},
		{"", []string{"log.retention.ms=5", "log.retention.hours=1"}, 5},
		{"", []string{"retention.ms=5", "retention.ms=6"}, 6},
	} {
		m, topic := mustLoad(t, file(t, c.text), c.overrides...)
		assert.Equal(t, c.want, topic.RetentionMs, "%q %q", c.text, c.overrides)
		own, err := m.Topic(map[string]string{"retention.ms": "9"})
		require.NoError(t, err)
		assert.EqualValues(t, 9, own.RetentionMs)
	}
	_, topic := mustLoad(t, append(file(t, "retention.ms=1\nsegment.ms=3"), file(t, "log.retention.minutes=2")...))
	assert.EqualValues(t, 2*minute, topic.RetentionMs)
	assert.EqualValues(t, 3, topic.SegmentMs)
}

func TestErrorsNameFileLineAndKey(t *testing.T) {
	for text, want := range map[string]string{
		"a.b=c\\\n d\n\nlog.retention.hours=soon":              `my.properties:4: log.retention.hours: "soon" is not a length of time`,
		"log.retention.hours=":                                 `my.properties:1: log.retention.hours: "" is not`,
		"log.retention.hours=9999999999999999":                 "fits 64 bits",
		"\r\nsegment.bytes=1023":                               `my.properties:2: segment.bytes: "1023" is below the minimum, 1024`,
		"num.partitions=100001":                                "above the maximum, 100000",
		"message.max.bytes=2GiB":                               "above the maximum, 2147483647",
		"remote.storage.enable=true":                           "no tiered storage",
		"min.compaction.lag.ms=2\nmax.compaction.lag.ms=1":     "my.properties:2: min.compaction.lag.ms (2) is above max.compaction.lag.ms (1)",
		"x.y=1\nssl.truststore.location=C:\\users\\me\\ca.jks": `my.properties:2: the line has no key, or a \u`,
		"a\x00=\x00b\x00":                                      "UTF-16",
	} {
		_, _, err := load(file(t, text), nil)
		assert.ErrorIs(t, err, fault.Invalid, text)
		assert.ErrorContains(t, err, want)
	}
	for override, want := range map[string]string{
		"retension.ms=1":       `-X: unknown setting "retension.ms"; did you mean retention.ms?`,
		"LOG_RETENTION_HOURS=": "did you mean log.retention.hours?",
		"secuirty.protocol=":   "did you mean security.protocol?",
		"retention.ms":         "-X retention.ms has no value",
		"segment.bytes=2GiB":   "-X: segment.bytes: \"2GiB\" is above the maximum, 2147483647",
	} {
		_, _, err := load(nil, []string{override})
		assert.ErrorContains(t, err, want)
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"log.retention.hour=1":     "log.retention.hour (did you mean log.retention.hours?)",
		"linger.ms=5":              "do not apply: linger.ms",
		"log.retention.bytes=1MiB": "my.properties:1: retention.bytes (1048576) is below segment.bytes",
	} {
		_, warnings, err := load(file(t, text), nil)
		require.NoError(t, err)
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0], want)
	}
}

func TestClientKeysAreKeptAsGivenAndSecretsNeverShown(t *testing.T) {
	m, warnings, err := load(file(t, `security.protocol=SASL_SSL
sasl.password=a=b$c#d\hunter2\
sasl.jaas.config=Module required \
  username="u" password="${hunter2} // x";
ssl.key.password=hunter2 # 1
ssl.never.heard.of=hunter2
request.timeout.ms=3000 # three seconds
hunter2, the rest of a line that lost its backslash
`), []string{`ssl.keystore.password= hunter2,\n#`})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{
		"security.protocol":     "SASL_SSL",
		"sasl.password":         `a=b$c#d\hunter2\`,
		"sasl.jaas.config":      `Module required username="u" password="${hunter2} // x";`,
		"ssl.key.password":      "hunter2 # 1",
		"ssl.never.heard.of":    "hunter2",
		"request.timeout.ms":    "3000",
		"ssl.keystore.password": ` hunter2,\n#`,
	}, m.Client)
	shown := string(Render(m.Entries())) + strings.Join(warnings, "\n")
	assert.NotContains(t, shown, "hunter2")
	assert.Contains(t, shown, "\nsecurity.protocol=SASL_SSL\n")
	assert.Contains(t, shown, "do not apply: line 8")

	for _, override := range []string{"sasl.password:hunter2", "sasl.password hunter2==", "sasl.password:hunter2=x", "sals.password=hunter2"} {
		_, _, err := load(nil, []string{override})
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

// Whatever loads must list as settings that load again to the same values.
func FuzzLoad(f *testing.F) {
	data, err := os.ReadFile(brokerFile)
	require.NoError(f, err)
	for _, seed := range []string{string(data), "retention.ms=1.5h30m // x\r", "\xff\xfea\x00", "a\\\n\\u12", `\ =\`, "partitions:2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, _, err := load(file(t, text), nil)
		if err != nil {
			require.ErrorIs(t, err, fault.Invalid)
			return
		}
		again, _ := mustLoad(t, file(t, string(Render(m.Entries()[:len(allSettings)]))))
		assert.Equal(t, m.given, again.given)
	})
}

func TestPathsStartFromTheFolderThatADaemonHasLeft(t *testing.T) {
	for setting, want := range map[string]string{
		"ssl.ca.location=ca.pem": "/left/ca.pem", "schema.registry.ssl.key.location=../key": "/key", "ssl.ca.location=/etc/ca.pem": "/etc/ca.pem",
		"ssl.ca.location=probe": "probe", "sasl.oauthbearer.token.endpoint.url=file:token": "file:/left/token",
		"sasl.oauthbearer.token.endpoint.url=file:///token": "file:///token", "sasl.password=file:x": "file:x",
	} {
		m, _, err := ParseFrom("/left", false, nil, []string{setting})
		require.NoError(t, err)
		key, _, _ := strings.Cut(setting, "=")
		assert.Equal(t, want, m.Client[key], setting)
	}
}
